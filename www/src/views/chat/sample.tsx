// The small public model that chats in one click.
import { useLayoutEffect, useState } from "preact/hooks";
import { formatBytes } from "../../../../analysis/format.js";
import { pushRoute, type Route } from "../../route.js";

const SAMPLE = { name: "SmolLM2 135M", address: "bartowski/SmolLM2-135M-Instruct-GGUF:Q4_K_M", bytes: 105e6 };

/** It is not part of the route, so that following a link never starts a download. */
let hasPendingClick = false;

/** Returns the state of whether the user has asked to load the model. A click on `ChatSampleButton` asks too. */
export function useDownloadApproval(route: Route) {
  const [isApproved, setApproved] = useState(false);
  useLayoutEffect(() => {
    if (!hasPendingClick || route.model !== SAMPLE.address || route.file !== undefined) return;
    hasPendingClick = false;
    setApproved(true);
  }, [route]);
  return [isApproved, setApproved] as const;
}

export function ChatSampleButton({ class: className }: { class?: string }) {
  const openSample = () => {
    hasPendingClick = true;
    pushRoute({ model: SAMPLE.address, tab: "chat" });
  };
  return (
    <button type="button" class={className} onClick={openSample}>
      Chat with {SAMPLE.name} ({formatBytes(SAMPLE.bytes)})
    </button>
  );
}
