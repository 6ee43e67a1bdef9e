// Tracks the work that replacing the open model would destroy: metadata edits, and exports that are being written.
import { useLayoutEffect } from "preact/hooks";

const unsavedWork = new Set<object>();

addEventListener("beforeunload", (event) => {
  if (unsavedWork.size > 0) event.preventDefault();
});

/** Registers the calling component as having unsaved work for as long as `isUnsaved` is true. */
export function useUnsavedWork(isUnsaved: boolean): void {
  useLayoutEffect(() => {
    const registration = {};
    if (isUnsaved) unsavedWork.add(registration);
    return () => void unsavedWork.delete(registration);
  }, [isUnsaved]);
}

/** Whether the open model may be replaced. It asks the user if there is unsaved work. */
export function confirmDiscard(): boolean {
  if (unsavedWork.size > 0 && !confirm("The open model has unsaved edits or an unfinished export. Discard them?")) {
    return false;
  }
  unsavedWork.clear();
  return true;
}
