import { useMemo, useState } from "preact/hooks";
import { formatCount } from "../../../analysis/format.js";
import { Card, SearchInput } from "../components/controls.js";
import { escapeControlCharacters } from "../components/tokens.js";
import { VirtualList } from "../components/virtual-list.js";
import type { TextList } from "../worker/tokenizer-parts.js";

/** Returns the indices of the items that match `query`: exact matches, then those that start with it, then the rest. */
function searchList({ items, notes, decodedTexts }: TextList, query: string): number[] {
  const foldText = (text: string) => text.normalize().toLowerCase();
  const foldedQuery = foldText(query);
  // Tokenizers spell a space as one of these characters.
  const spellings = new Set([" ", "Ġ", "▁"].map((space) => foldText(query.replaceAll(" ", space))));
  const getRank = (index: number) => {
    const item = items[index] as string;
    const text = decodedTexts?.[index] || item;
    const foldedText = foldText(text);
    if (`${index}` === query || text === query || escapeControlCharacters(text) === query) return 0;
    if (text.trim() === query || item === query) return 1;
    if (foldedText.trim() === foldedQuery) return 2;
    if (foldedText.trimStart().startsWith(foldedQuery)) return 3;
    if (foldedText.includes(foldedQuery) || notes?.[index] === query) return 4;
    // The spelling of a byte-level token has accented letters that its text lacks.
    const isSpelled = decodedTexts
      ? item.includes(query) && /[#Ġ▁<]/.test(query)
      : [...spellings].some((spelling) => foldedText.includes(spelling));
    return isSpelled ? 5 : undefined;
  };
  const indicesByRank: number[][] = Array.from({ length: 6 }, () => []);
  for (const index of items.keys()) indicesByRank[getRank(index) ?? -1]?.push(index);
  return indicesByRank.flat();
}

/** A long list of strings, searchable by content or by index. */
export function TextListCard({ title, list }: { title: string; list: TextList }) {
  const { items, notes, decodedTexts } = list;
  const [query, setQuery] = useState("");
  const matchingIndices = useMemo(() => (query ? searchList(list, query) : [...items.keys()]), [items, query]);
  const countText = query
    ? `${formatCount(matchingIndices.length)} of ${formatCount(items.length)}`
    : formatCount(items.length);
  const renderRow = (rowIndex: number) => {
    const index = matchingIndices[rowIndex] as number;
    const item = items[index] ?? "";
    const text = decodedTexts?.[index] || item;
    return (
      <div key={index} class="item">
        <span class="number muted">{index}</span>
        <span class="name">
          <code>{escapeControlCharacters(text)}</code>
          {text !== item && <bdi class="spelling">{escapeControlCharacters(item)}</bdi>}
        </span>
        <span class="muted">{notes?.[index]}</span>
      </div>
    );
  };
  const tools = (
    <>
      <span class="muted" role="status">
        {countText}
      </span>
      <SearchInput label="Search by text or index" value={query} onChange={setQuery} />
    </>
  );
  return (
    <Card title={title} tools={tools}>
      <VirtualList label="Items" count={matchingIndices.length} renderRow={renderRow} resetKey={matchingIndices} />
    </Card>
  );
}
