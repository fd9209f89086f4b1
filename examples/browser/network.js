// Returns the network as a function from its input's numbers to a Float32Array of its output's.
export async function loadNetwork(url) {
  const { exports } = (await WebAssembly.instantiateStreaming(fetch(url))).instance;
  const input = new Float32Array(exports.memory.buffer, exports.input(), exports.inputSize());
  const output = new Float32Array(exports.memory.buffer, exports.output(), exports.outputSize());
  return (values) => {
    if (values.length !== input.length) {
      throw new RangeError(`The network takes ${input.length} numbers, not ${values.length}.`);
    }
    input.set(values);
    exports.run();
    return output.slice();
  };
}
