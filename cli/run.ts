// `tensorspan run`: answers one prompt, or chats in the terminal.
import { createInterface } from "node:readline";
import { addAbortSignal } from "node:stream";
import { text as readText } from "node:stream/consumers";
import { parseArgs } from "node:util";
import type { ChatMessage, Completion, GenerateRequest, LanguageModel } from "tensorspan/llm";
import { hasStatus } from "../analysis/errors.js";
import { parseIntegerOption, requireOperands, UsageError } from "./arguments.js";
import { LOAD_OPTIONS, loadOperand } from "./language-model.js";
import type { CommandContext } from "./open.js";
import { escapeControlCharacters, escapeMultilineText } from "./terminal.js";

const CLEAR_COMMAND = "/clear";

function formatStatistics({ usage, timings, finishReason }: Completion): string {
  const formatRate = (tokenCount: number, ms: number) =>
    tokenCount > 0 && ms > 0 ? ` at ${((1000 * tokenCount) / ms).toFixed(1)} tokens/s` : "";
  const prefillRate = formatRate(usage.promptTokens - usage.cachedTokens, timings.prefillMs);
  // The first token comes from the prefill.
  const decodeRate = formatRate(usage.completionTokens - 1, timings.decodeMs);
  const limitNote = finishReason === "length" ? ", stopped by the token limit or the context length" : "";
  return `[prompt: ${usage.promptTokens} tokens${prefillRate}; answer: ${usage.completionTokens} tokens${decodeRate}${limitNote}]`;
}

/** Streams the answer to stdout, and its reasoning and speed to stderr. Returns the text, which is partial after an abort. */
async function printAnswer(model: LanguageModel, request: GenerateRequest): Promise<string> {
  let answer = "";
  let statistics = "";
  let isReasoning = false;
  const endReasoning = () => {
    if (isReasoning) process.stderr.write("\n");
    isReasoning = false;
  };
  try {
    for await (const { text, reasoning, completion } of model.generateStream(request)) {
      if (reasoning) process.stderr.write(escapeMultilineText(reasoning));
      isReasoning ||= Boolean(reasoning);
      if (text) endReasoning();
      process.stdout.write(escapeMultilineText(text));
      answer += text;
      if (completion) statistics = formatStatistics(completion);
    }
  } catch (error) {
    if (!request.signal?.aborted) throw error;
  } finally {
    endReasoning();
    if (answer && !answer.endsWith("\n")) process.stdout.write("\n");
  }
  if (statistics) console.error(statistics);
  return answer;
}

/** Answers each line of the terminal until Ctrl-D. Ctrl-C stops an answer, or ends the chat if there is none. */
async function runChat(model: LanguageModel, initialMessages: ChatMessage[], request: GenerateRequest): Promise<void> {
  console.error(`Ctrl-C stops an answer, ${CLEAR_COMMAND} starts a new conversation, and Ctrl-D exits.`);
  const terminal = createInterface({ input: process.stdin, output: process.stderr, terminal: true, prompt: "> " });
  let answerController: AbortController | undefined;
  let isClosed = false;
  let messages = initialMessages;
  terminal.on("close", () => {
    isClosed = true;
  });
  terminal.on("SIGINT", () => (answerController ? answerController.abort() : terminal.close()));
  request.signal?.addEventListener("abort", () => {
    answerController?.abort();
    terminal.close();
  });

  async function answerLine(content: string): Promise<void> {
    const conversation: ChatMessage[] = [...messages, { role: "user", content }];
    answerController = new AbortController();
    try {
      const answer = await printAnswer(model, { ...request, messages: conversation, signal: answerController.signal });
      messages = [...conversation, { role: "assistant", content: answer }];
    } catch (error) {
      if (!hasStatus(error, "InvalidArgument")) throw error;
      console.error(
        `tensorspan: ${escapeControlCharacters(error.message)}. ${CLEAR_COMMAND} starts a new conversation.`,
      );
    } finally {
      answerController = undefined;
    }
  }

  try {
    terminal.prompt();
    for await (const line of terminal) {
      if (request.signal?.aborted) break;
      if (line.trim() === CLEAR_COMMAND) messages = initialMessages;
      else if (line.trim()) await answerLine(line);
      if (!isClosed) terminal.prompt();
    }
  } finally {
    terminal.close();
    // A paused stdin may still keep the process alive.
    process.stdin.destroy();
  }
}

function parseTemperature(text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  if (/^(\d+\.?\d*|\.\d+)$/.test(text)) return Number(text);
  throw new UsageError(`--temperature must be a number of at least 0, got "${text}"`);
}

export async function runLanguageModel(args: string[], context: CommandContext): Promise<number> {
  const options = {
    ...LOAD_OPTIONS,
    system: { type: "string" },
    raw: { type: "boolean" },
    "max-tokens": { type: "string" },
    temperature: { type: "string" },
    seed: { type: "string" },
  } as const;
  const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
  const [operand, promptOperand] = requireOperands(
    [...positionals, ...(positionals.length === 1 ? [""] : [])],
    ["<model>", "[prompt]"],
  );
  const { signal } = context;
  const request: GenerateRequest = {
    maxTokens: parseIntegerOption("--max-tokens", values["max-tokens"], 1),
    temperature: parseTemperature(values.temperature),
    seed: parseIntegerOption("--seed", values.seed, 0),
    signal,
  };
  if (values.raw && values.system !== undefined) throw new UsageError("--raw cannot be combined with --system");
  const isInteractive = process.stdin.isTTY && !promptOperand && !values.raw;
  const pipedText = process.stdin.isTTY ? "" : await readText(addAbortSignal(signal, process.stdin));
  const prompt = [promptOperand, pipedText].filter(Boolean).join("\n\n");
  if (!isInteractive && !prompt) throw new UsageError("expected a prompt as an operand or on stdin");

  const { model } = await loadOperand(operand, values, context);
  const messages: ChatMessage[] = values.system === undefined ? [] : [{ role: "system", content: values.system }];
  if (isInteractive) await runChat(model, messages, request);
  else if (values.raw) await printAnswer(model, { ...request, prompt });
  else await printAnswer(model, { ...request, messages: [...messages, { role: "user", content: prompt }] });
  model.dispose();
  signal.throwIfAborted();
  return 0;
}
