// Shows tokens, whose spaces and control characters would otherwise be invisible.

/** Writes each control character as a JSON escape, such as `\n`. */
export const escapeControlCharacters = (text: string): string =>
  text.replace(/\p{Cc}/gu, (character) =>
    character < " " ? JSON.stringify(character).slice(1, -1) : `\\u00${character.charCodeAt(0).toString(16)}`,
  );

export const TokenText = ({ text }: { text: string }) => (
  <code class="token-text">{escapeControlCharacters(text)}</code>
);

/** The tokens of a text in alternating colors, as their texts or as their IDs. */
export function TokenSequence(props: { label: string; tokens: { id: number; text: string }[]; showsIds?: boolean }) {
  return (
    <ol class={`token-sequence ${props.showsIds ? "ids" : ""}`} aria-label={props.label}>
      {props.tokens.map(({ id, text }, index) => (
        <li
          key={index}
          class={`role-${index % 5} ${text.endsWith("\n") ? "line-end" : ""}`}
          title={`Token ${id}: ${JSON.stringify(text)}`}
        >
          {props.showsIds ? id : escapeControlCharacters(text)}
        </li>
      ))}
    </ol>
  );
}
