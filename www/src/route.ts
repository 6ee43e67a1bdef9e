// The route names the open model and the current view. It is kept in the URL fragment, which is sent to no server.
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { confirmDiscard } from "./unsaved-work.js";

export interface Route {
  /** The address of a remote model. */
  model?: string;
  /** The name of the dropped or picked files, which the page asks for if it no longer has them. */
  local?: string;
  /** Distinguishes local files of the same name. */
  localId?: string;
  /** The path of the open model among several. */
  file?: string;
  tab?: string;
  tensor?: string;
  /** The flat index of an element of `tensor`. */
  element?: string;
  compare?: string;
  compareFile?: string;
}

const MODEL_KEYS = ["model", "localId", "file"] as const;

/** For each fragment that was left through a link, that link. */
const linksByFragment = new Map<string, WeakRef<HTMLElement>>();

const readRoute = (): Route => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function writeRoute(route: Route, method: "pushState" | "replaceState"): void {
  const pairs = Object.entries(route).filter(([, value]) => value !== undefined);
  history[method](null, "", `#${new URLSearchParams(pairs).toString().replace(/%2F|%3A/g, decodeURIComponent)}`);
  dispatchEvent(new Event("hashchange"));
}

/** Navigates to `route` as a new history entry. */
export const pushRoute = (route: Route): void => writeRoute(route, "pushState");

/** Merges `changes` into the current history entry. It is for a selection within the view. */
export const updateRoute = (changes: Route): void => writeRoute({ ...readRoute(), ...changes }, "replaceState");

/** Merges `changes` into a new history entry, so that Back returns to the current view and to its focused element. */
export function followLink(changes: Route): void {
  linksByFragment.set(location.hash, new WeakRef(document.activeElement as HTMLElement));
  pushRoute({ ...readRoute(), ...changes });
}

/** Focuses `link`. If the focus is then in a hidden tab panel, it moves to the selected tab. */
function restoreFocus(link: HTMLElement | undefined): void {
  link?.focus();
  if (document.activeElement?.closest("[hidden]")) {
    document.querySelector<HTMLElement>('[role="tab"][aria-selected="true"]')?.focus({ preventScroll: true });
  }
}

/** Returns the current route. A navigation to another model is undone if the user keeps the unsaved work. */
export function useRoute(): Route {
  const [route, setRoute] = useState(readRoute);
  const linkRef = useRef<HTMLElement | undefined>(undefined);
  useEffect(() => {
    let current = route;
    const onHashChange = (event?: Event) => {
      const next = readRoute();
      if (MODEL_KEYS.some((key) => next[key] !== current[key]) && !confirmDiscard()) return pushRoute(current);
      // Only the browser's own navigation, such as Back, fires a trusted event.
      linkRef.current = event?.isTrusted ? linksByFragment.get(location.hash)?.deref() : undefined;
      current = next;
      setRoute(next);
    };
    addEventListener("hashchange", onHashChange);
    onHashChange();
    return () => removeEventListener("hashchange", onHashChange);
  }, []);
  useLayoutEffect(() => restoreFocus(linkRef.current), [route]);
  return route;
}
