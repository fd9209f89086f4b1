"""The hash tables of tensorflow-recommenders-addons, handled without that package."""
