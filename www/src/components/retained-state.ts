// State that the user has typed, and that outlives its view, which is mounted again for each opened file.
import { useState } from "preact/hooks";

/** Returns a hook like `useState`, whose initial value is the last one that was set, or else `initialValue`. */
export function createRetainedState<T>(initialValue: T): () => [T, (value: T) => void] {
  let lastValue = initialValue;
  return () => {
    const [value, setValue] = useState(lastValue);
    const retainValue = (nextValue: T) => {
      lastValue = nextValue;
      setValue(nextValue);
    };
    return [value, retainValue];
  };
}
