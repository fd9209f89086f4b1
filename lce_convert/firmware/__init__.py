"""Write a finished model as C99 that needs no interpreter and no heap."""
