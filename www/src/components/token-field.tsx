// The Hugging Face token, which is kept only in memory, and its field.
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

const TOKEN_NEEDED_EVENT = "tokenneeded";

/** The retry function of each task that failed for lack of a valid token. */
const waitingRetries = new Set<() => void>();
let token = "";

export const isTokenRequested = (): boolean => waitingRetries.size > 0;
export const getToken = (): string | undefined => token.trim() || undefined;

/** While `isNeeded` is true, shows the token field, and calls `retry` when the user presses Enter in it. */
export function useTokenRequest(isNeeded: boolean, retry: () => void): void {
  useLayoutEffect(() => {
    if (!isNeeded) return undefined;
    waitingRetries.add(retry);
    dispatchEvent(new Event(TOKEN_NEEDED_EVENT));
    return () => void waitingRetries.delete(retry);
  }, [isNeeded]);
}

/** Returns the token field, which stays hidden until a task or the user asks for it, and a function that shows it. */
export function useTokenField() {
  const ref = useRef<HTMLInputElement>(null);
  const [requestCount, setRequestCount] = useState(0);
  const showField = () => setRequestCount((count) => count + 1);
  useEffect(() => {
    addEventListener(TOKEN_NEEDED_EVENT, showField);
    return () => removeEventListener(TOKEN_NEEDED_EVENT, showField);
  }, []);
  useLayoutEffect(() => {
    ref.current?.focus();
    ref.current?.select();
  }, [requestCount]);
  // If no task waits for the token, Enter submits the enclosing form.
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key !== "Enter" || !isTokenRequested()) return;
    event.preventDefault();
    for (const retry of waitingRetries) retry();
  };
  const field = requestCount > 0 && (
    <input
      ref={ref}
      class="token"
      type="password"
      aria-label="Hugging Face token"
      placeholder="Hugging Face token"
      autocomplete="off"
      onKeyDown={onKeyDown}
      onInput={(event) => {
        token = event.currentTarget.value;
      }}
    />
  );
  return [field, showField] as const;
}
