/** Returns the minimum size of a control in pixels, which the style sheet sets on a phone or a touch screen, or 0. */
export const getMinTargetSize = (): number =>
  Number.parseInt(getComputedStyle(document.documentElement).getPropertyValue("--target"), 10) || 0;
