// The cards that apply the tokenizer to a typed text and to a typed conversation.
import { useRef, useState } from "preact/hooks";
import { formatCount, formatQuantity } from "../../../analysis/format.js";
import { Card, Checkbox, Select } from "../components/controls.js";
import { createRetainedState } from "../components/retained-state.js";
import { type Task, TaskStatus, useQuery } from "../components/task.js";
import { TokenSequence } from "../components/tokens.js";
import type { MethodResult, ModelWorker } from "../model-worker.js";

const ROLES = ["system", "user", "assistant", "tool"];
const INITIAL_TEXT = "Tokenizers split naïve text, 12345 and 中文 in surprising ways.";
const INITIAL_MESSAGES = [{ role: "user", content: "What is the capital of France?" }];

const useText = createRetainedState(INITIAL_TEXT);
const useMessages = createRetainedState(INITIAL_MESSAGES);

/** Returns the result of `task`, or the previous one while it runs, so that typing causes no flicker. */
function useLatestValue<T>(task: Task<T, never>): T | undefined {
  const ref = useRef(task.value);
  if (!task.isRunning) ref.current = task.value;
  return ref.current;
}

function TokenCount({ result }: { result: MethodResult<"tokenizeText"> | undefined }) {
  const isCut = result && result.tokens.length < result.tokenCount;
  return (
    <span class="muted" role="status">
      {result && formatQuantity(result.tokenCount, "token")}
      {isCut && `, of which the first ${formatCount(result.tokens.length)} are shown`}
    </span>
  );
}

export function TextCard({ worker }: { worker: ModelWorker }) {
  const [text, setText] = useText();
  const [addSpecialTokens, setAddSpecialTokens] = useState(true);
  const [parseSpecialTokens, setParseSpecialTokens] = useState(true);
  const [showsIds, setShowsIds] = useState(false);
  const task = useQuery<MethodResult<"tokenizeText">, never>(
    (job) => worker.call(job, "tokenizeText", text, { addSpecialTokens, parseSpecialTokens }),
    [text, addSpecialTokens, parseSpecialTokens],
  );
  const result = useLatestValue(task);
  return (
    <Card title="Tokenize a text" tools={<TokenCount result={result} />}>
      <div class="body">
        <textarea
          aria-label="Text to tokenize"
          rows={3}
          spellcheck={false}
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
        />
        <div class="controls">
          <Checkbox label="Add special tokens" value={addSpecialTokens} onChange={setAddSpecialTokens} />
          <Checkbox label="Parse special tokens" value={parseSpecialTokens} onChange={setParseSpecialTokens} />
          <Checkbox label="Show IDs" value={showsIds} onChange={setShowsIds} />
        </div>
        {result && <TokenSequence label="Tokens of the text" tokens={result.tokens} showsIds={showsIds} />}
      </div>
      {task.error !== undefined && <TaskStatus task={task} label="Tokenizing" />}
    </Card>
  );
}

export function ConversationCard({ worker, template }: { worker: ModelWorker; template: string }) {
  const [messages, setMessages] = useMessages();
  const [addGenerationPrompt, setAddGenerationPrompt] = useState(true);
  const [showsTokens, setShowsTokens] = useState(false);
  const addButtonRef = useRef<HTMLButtonElement>(null);
  const task = useQuery<MethodResult<"renderConversation">, never>(
    (job) => worker.call(job, "renderConversation", messages, { template, addGenerationPrompt }),
    [messages, template, addGenerationPrompt],
  );
  const result = useLatestValue(task);
  const addMessage = () =>
    setMessages([...messages, { role: messages.at(-1)?.role === "user" ? "assistant" : "user", content: "" }]);
  const removeMessage = (index: number) => {
    setMessages(messages.toSpliced(index, 1));
    addButtonRef.current?.focus();
  };
  return (
    <Card title="Render a conversation" tools={<TokenCount result={result} />}>
      <div class="body">
        {messages.map((message, index) => (
          <div key={index} class="message-editor">
            <Select
              label={`Role ${index + 1}`}
              value={message.role}
              options={ROLES}
              onChange={(role) => setMessages(messages.with(index, { ...message, role }))}
            />
            <textarea
              aria-label={`Message ${index + 1}`}
              rows={1}
              spellcheck={false}
              value={message.content}
              onInput={(event) => setMessages(messages.with(index, { ...message, content: event.currentTarget.value }))}
            />
            <button type="button" aria-label={`Remove message ${index + 1}`} onClick={() => removeMessage(index)}>
              ✕
            </button>
          </div>
        ))}
        <div class="controls">
          <button ref={addButtonRef} type="button" onClick={addMessage}>
            Add a message
          </button>
          <Checkbox label="Generation prompt" value={addGenerationPrompt} onChange={setAddGenerationPrompt} />
          <Checkbox label="Show tokens" value={showsTokens} onChange={setShowsTokens} />
        </div>
        {result && showsTokens && <TokenSequence label="Tokens of the conversation" tokens={result.tokens} />}
        {result && !showsTokens && <pre class="rendered-prompt">{result.text}</pre>}
        {task.error !== undefined && (
          <p class="error" role="alert">
            {task.error}. Change the messages above, or select another template.
          </p>
        )}
      </div>
    </Card>
  );
}
