// The transcript of a chat with a loaded model, and the field for the next message.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { ChatMessage, GenerateRequest } from "tensorspan/llm";
import { formatMs, formatNumber, formatQuantity } from "../../../../analysis/format.js";
import { Card, Checkbox } from "../../components/controls.js";
import { TaskStatus, useTask } from "../../components/task.js";
import type { MethodResult, ModelWorker } from "../../model-worker.js";
import type { AnswerSegment, AnswerUpdate } from "../../worker/language-model.js";
import { AnswerText, joinSegments } from "./answer.js";

/** The transcript follows a growing answer if it is scrolled to within this many pixels of its end. */
const FOLLOW_DISTANCE = 40;
const SUGGESTIONS = [
  "What is the capital of France?",
  "Write a haiku about rain.",
  "Explain recursion in one paragraph.",
];

/** A user's message, and as much of its answer as has arrived. */
export interface Turn extends Partial<MethodResult<"generateAnswer">> {
  prompt: string;
  segments: AnswerSegment[];
  deviceName: string;
}

interface Props {
  worker: ModelWorker;
  deviceName: string;
  hasTemplate: boolean;
  systemPrompt: string | undefined;
  /** It is absent while a setting is invalid. */
  options: GenerateRequest | undefined;
  turns: Turn[];
  setTurns(update: (turns: Turn[]) => Turn[]): void;
}

function listMessages(systemPrompt: string | undefined, history: Turn[], prompt: string): ChatMessage[] {
  const listTurn = ({ prompt, segments }: Turn): ChatMessage[] => {
    const joinPart = (isReasoning: boolean) =>
      joinSegments(segments.filter((part) => part.isReasoning === isReasoning));
    return [
      { role: "user", content: prompt },
      { role: "assistant", content: joinPart(false), reasoning: joinPart(true) || undefined },
    ];
  };
  const system = systemPrompt?.trim() ? [{ role: "system", content: systemPrompt }] : [];
  return [...system, ...history.flatMap(listTurn), { role: "user", content: prompt }];
}

function describeTurn(turn: Turn, { isRunning, error }: { isRunning?: boolean; error?: string }): string {
  const { tokenCount, tokensPerSecond, promptTokenCount, promptMs = 0, finishReason, deviceName } = turn;
  if (isRunning && !tokenCount) return `Reading the prompt · ${deviceName}`;
  const facts = [
    !isRunning && !finishReason && (error !== undefined ? "Failed" : "Stopped"),
    finishReason === "length" && "Cut off at the token limit or the end of the context",
    formatQuantity(tokenCount ?? 0, "token"),
    tokensPerSecond && `${formatNumber(tokensPerSecond, 3)} tokens/s`,
    promptTokenCount && `${promptTokenCount}-token prompt in ${formatMs(promptMs)}`,
    deviceName,
  ];
  return facts.filter(Boolean).join(" · ");
}

export function ConversationCard({ worker, deviceName, hasTemplate, systemPrompt, options, turns, setTurns }: Props) {
  const [draft, setDraft] = useState("");
  const [isColored, setColored] = useState(false);
  const task = useTask<void, never>();
  const logRef = useRef<HTMLDivElement>(null);
  const inputRef = useRef<HTMLTextAreaElement>(null);
  const isFollowingRef = useRef(true);
  // On a touch screen, the focus would cover the answer with the keyboard.
  const focusInput = () => matchMedia("(pointer: fine)").matches && inputRef.current?.focus();
  // The user may have moved on to a setting or to the tabs while the model loaded.
  useLayoutEffect(
    () => void (document.activeElement?.matches('input, textarea, select, [role="tab"]') || focusInput()),
    [],
  );
  useLayoutEffect(() => {
    if (isFollowingRef.current) logRef.current?.scrollTo({ top: logRef.current.scrollHeight });
  }, [turns, task.error]);

  const startTurn = (history: Turn[], prompt: string) => {
    if (!options) return;
    isFollowingRef.current = true;
    focusInput();
    setTurns(() => [...history, { prompt, segments: [], deviceName }]);
    const applyUpdate = ({ newSegments, ...update }: AnswerUpdate) =>
      setTurns((turns) => {
        const turn = turns.at(-1) as Turn;
        return turns.with(-1, { ...turn, ...update, segments: turn.segments.concat(newSegments) });
      });
    const input = hasTemplate ? { messages: listMessages(systemPrompt, history, prompt) } : { prompt };
    task.start(async ({ signal }) => {
      const job = { signal, reportPartial: (getUpdate: () => AnswerUpdate) => applyUpdate(getUpdate()) };
      applyUpdate(await worker.call(job, "generateAnswer", { ...options, ...input }));
    });
  };
  const canSend = options !== undefined && !task.isRunning && draft.trim() !== "";
  const sendDraft = (event: Event) => {
    event.preventDefault();
    if (!canSend) return;
    setDraft("");
    // A message that got no answer is replaced, since some templates require the roles to alternate.
    startTurn(turns.at(-1)?.segments.length === 0 ? turns.slice(0, -1) : turns, draft);
  };
  const regenerate = () => startTurn(turns.slice(0, -1), (turns.at(-1) as Turn).prompt);
  const stopAnswer = () => {
    task.reset();
    focusInput();
  };
  const clearTurns = () => {
    stopAnswer();
    setTurns(() => []);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) sendDraft(event);
    if (event.key === "Escape" && task.isRunning) stopAnswer();
  };
  const onScroll = ({ currentTarget: log }: { currentTarget: HTMLElement }) => {
    isFollowingRef.current = log.scrollHeight - log.scrollTop - log.clientHeight < FOLLOW_DISTANCE;
  };

  const tools = (
    <>
      {isColored && (
        <span class="probability-scale">
          100% <i /> 0%
        </span>
      )}
      <Checkbox label="Color by probability" value={isColored} onChange={setColored} />
      <button type="button" disabled={turns.length === 0} onClick={clearTurns}>
        New chat
      </button>
    </>
  );
  return (
    <Card title="Chat" tools={tools} class="chat">
      <div ref={logRef} class="transcript" role="log" aria-busy={task.isRunning === true} onScroll={onScroll}>
        {turns.length === 0 && (
          <div class="chat-intro">
            <p class="muted">
              The model runs on {deviceName}, and nothing leaves this page.
              {!hasTemplate && " It has no chat template, so it continues each text that you send."}
            </p>
            {hasTemplate &&
              SUGGESTIONS.map((prompt) => (
                <button key={prompt} type="button" disabled={!options} onClick={() => startTurn([], prompt)}>
                  {prompt}
                </button>
              ))}
          </div>
        )}
        {turns.map((turn, index) => (
          <>
            <p class="user-message" dir="auto">
              {turn.prompt}
            </p>
            <article class="answer" aria-label={`Answer ${index + 1}`}>
              <AnswerText segments={turn.segments} isColored={isColored} />
              <footer>{describeTurn(turn, index === turns.length - 1 ? task : {})}</footer>
            </article>
          </>
        ))}
        {task.error !== undefined && <TaskStatus task={{ ...task, retry: regenerate }} label="Answering" />}
      </div>
      <form class="composer" onSubmit={sendDraft}>
        <textarea
          ref={inputRef}
          rows={1}
          aria-label="Message"
          placeholder={hasTemplate ? "Send a message" : "A text to continue"}
          enterkeyhint="send"
          value={draft}
          onInput={(event) => setDraft(event.currentTarget.value)}
          onKeyDown={onKeyDown}
        />
        <button type="button" disabled={!options || turns.length === 0} onClick={regenerate}>
          Regenerate
        </button>
        {task.isRunning ? (
          <button key="stop" type="button" class="primary" onClick={stopAnswer}>
            Stop
          </button>
        ) : (
          <button key="send" type="submit" class="primary" disabled={!canSend}>
            Send
          </button>
        )}
        {!options && <p class="error">Correct the settings to continue.</p>}
      </form>
    </Card>
  );
}
