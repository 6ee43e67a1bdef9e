import { useEffect, useLayoutEffect } from "preact/hooks";
import { listDroppedFiles } from "../files.js";
import type { LocalFile } from "../protocol.js";

const DROP_EVENT = "filesdropped";

/** Calls `onUnhandledDrop` with the files that are dropped anywhere on the page, unless a view handles them. */
export function usePageDrop(onUnhandledDrop: (files: LocalFile[]) => void): void {
  useEffect(() => {
    const createDragListener = (isOver: boolean) => (event: DragEvent) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", isOver);
      if (event.type !== "drop") return;
      void listDroppedFiles(event.dataTransfer).then((detail) => {
        if (dispatchEvent(new CustomEvent(DROP_EVENT, { detail, cancelable: true }))) onUnhandledDrop(detail);
      });
    };
    Object.assign(document, {
      ondragover: createDragListener(true),
      ondragleave: createDragListener(false),
      ondrop: createDragListener(false),
    });
  });
}

/** Lets a view handle dropped files. `handleDrop` returns whether it did. */
export function useDropHandler(handleDrop: (files: LocalFile[]) => boolean): void {
  useLayoutEffect(() => {
    const onDrop = (event: Event) => {
      if (!event.defaultPrevented && handleDrop((event as CustomEvent<LocalFile[]>).detail)) event.preventDefault();
    };
    addEventListener(DROP_EVENT, onDrop);
    return () => removeEventListener(DROP_EVENT, onDrop);
  });
}
