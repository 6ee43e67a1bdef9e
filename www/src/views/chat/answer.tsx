// The text of an answer, optionally colored by probability, with the alternatives to each token.
import { useEffect, useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { formatPercent } from "../../../../analysis/format.js";
import { Meter } from "../../components/controls.js";
import { TokenText } from "../../components/tokens.js";
import type { AnswerSegment } from "../../worker/language-model.js";

const VIEWPORT_MARGIN = 8;
/** A character has at most this many bytes. A longer segment starts with a marker that the answer does not show. */
const MAX_LISTED_TOKENS = 4;

/** Lists the most probable tokens at each position of `segment`, below or above the element `anchor`. */
function Alternatives({ id, segment, anchor }: { id: string; segment: AnswerSegment; anchor: Element }) {
  const ref = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const element = ref.current as HTMLElement;
    const updatePosition = () => {
      const { left, top, bottom } = [...anchor.getClientRects()].at(-1) ?? anchor.getBoundingClientRect();
      const maxLeft = document.documentElement.clientWidth - element.offsetWidth - VIEWPORT_MARGIN;
      const fitsBelow = bottom + element.offsetHeight + 2 * VIEWPORT_MARGIN < innerHeight;
      element.style.left = `${Math.max(VIEWPORT_MARGIN, Math.min(left, maxLeft))}px`;
      element.style.top = `${fitsBelow ? bottom + VIEWPORT_MARGIN : Math.max(0, top - element.offsetHeight - VIEWPORT_MARGIN)}px`;
    };
    updatePosition();
    addEventListener("scroll", updatePosition, true);
    return () => removeEventListener("scroll", updatePosition, true);
  }, [anchor]);
  return (
    <div ref={ref} id={id} role="tooltip" class="alternatives" aria-live="polite">
      {segment.tokens.slice(-MAX_LISTED_TOKENS).map((token, index) => {
        const isListed = token.alternatives.some(({ tokenId }) => tokenId === token.tokenId);
        return (
          <ol key={index}>
            {[...token.alternatives, ...(isListed ? [] : [token])].map(({ tokenId, text, probability }) => (
              <li key={tokenId} aria-current={tokenId === token.tokenId}>
                <TokenText text={text} />
                <Meter fraction={probability} />
                <span class="number">{formatPercent(probability)}</span>
              </li>
            ))}
          </ol>
        );
      })}
    </div>
  );
}

function ColoredText({ segments }: { segments: AnswerSegment[] }) {
  const ref = useRef<HTMLParagraphElement>(null);
  const tooltipId = useId();
  const [activeIndex, setActiveIndex] = useState<number>();
  const activeSegment = segments[activeIndex ?? -1];
  const anchor = ref.current?.children[activeIndex ?? -1];
  useEffect(() => {
    if (ref.current?.matches(":focus-visible")) anchor?.scrollIntoView({ block: "nearest" });
  }, [anchor]);
  const onKeyDown = (event: KeyboardEvent) => {
    const index = activeIndex ?? -1;
    const nextIndex = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: Infinity }[event.key];
    if (event.key === "Escape") setActiveIndex(undefined);
    if (nextIndex === undefined) return;
    event.preventDefault();
    setActiveIndex(Math.max(0, Math.min(segments.length - 1, nextIndex)));
  };
  return (
    <>
      <p
        ref={ref}
        dir="auto"
        class="colored"
        // biome-ignore lint/a11y/noNoninteractiveTabindex: the arrow keys step through the tokens
        tabIndex={0}
        aria-describedby={tooltipId}
        onKeyDown={onKeyDown}
        onFocus={() => setActiveIndex((index) => index ?? 0)}
        onBlur={() => setActiveIndex(undefined)}
        onPointerLeave={(event) => event.pointerType === "mouse" && setActiveIndex(undefined)}
      >
        {segments.map(({ text, tokens }, index) => (
          <span
            key={index}
            class={index === activeIndex ? "current" : undefined}
            style={{ "--probability": tokens.reduce((product, token) => product * token.probability, 1).toFixed(3) }}
            onPointerEnter={() => setActiveIndex(index)}
          >
            {text}
          </span>
        ))}
      </p>
      {anchor && activeSegment?.tokens[0] && <Alternatives id={tooltipId} segment={activeSegment} anchor={anchor} />}
    </>
  );
}

export const joinSegments = (segments: AnswerSegment[]): string => segments.map(({ text }) => text).join("");

/** Everything that the model wrote enters the page as text nodes. */
export function AnswerText({ segments, isColored }: { segments: AnswerSegment[]; isColored: boolean }) {
  const reasoning = segments.filter(({ isReasoning }) => isReasoning);
  const renderText = (part: AnswerSegment[]) =>
    part.length > 0 && (isColored ? <ColoredText segments={part} /> : <p dir="auto">{joinSegments(part)}</p>);
  return (
    <>
      {reasoning.length > 0 && (
        <details open>
          <summary>Reasoning</summary>
          {renderText(reasoning)}
        </details>
      )}
      {renderText(segments.filter(({ isReasoning }) => !isReasoning))}
    </>
  );
}
