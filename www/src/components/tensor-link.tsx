import { followLink } from "../route.js";

/** A link to the tensor `name`, and optionally to the value at the flat index `element`. */
export const TensorLink = ({ name, element, text }: { name: string; element?: number; text?: string }) => (
  <button
    type="button"
    class="link"
    onClick={() => followLink({ tab: "tensors", tensor: name, element: element?.toString() })}
  >
    {text ?? (name || "(unnamed)")}
  </button>
);
