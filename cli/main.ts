#!/usr/bin/env node
// The `tensorspan` command. Its results come from analysis/, as the inspector's do.
import { constants } from "node:os";
import { hasStatus } from "../analysis/errors.js";
import { HubAccessError } from "../analysis/hub-access.js";
import { UsageError } from "./arguments.js";
import { runCache } from "./cache.js";
import { runConvert } from "./convert.js";
import { runDiff } from "./diff.js";
import { runInspect } from "./inspect.js";
import { runLanguageModel } from "./run.js";
import { runServe } from "./serve.js";
import { escapeControlCharacters, ProgressBar } from "./terminal.js";

/** The package's version, defined by the build. */
declare const VERSION: string;

const EXIT_ERROR = 2;
const TERMINATION_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"] as const;
/** How long a command may take to clean up after a termination signal. */
const CLEANUP_TIMEOUT_MS = 10_000;
const COMMANDS = new Map(
  Object.entries({
    inspect: runInspect,
    diff: runDiff,
    convert: runConvert,
    run: runLanguageModel,
    serve: runServe,
    cache: runCache,
  }),
);
const USAGE = `Usage: tensorspan <command> [options]

A model is a file, a directory, a URL, or a Hugging Face owner/repo or link.
owner/repo:Q4_K_M selects a quantization, and owner/repo@refs/pr/1 a revision.

inspect <model>            Describe a model from its header
  --all                    List every tensor, and values in full
  --context <tokens>       The context length for the memory estimate
  --scan                   Read every tensor, to find NaN, Inf and dead tensors
  --json                   Print JSON

diff <a> <b>               Compare names, shapes, metadata and values
  --headers                Read no values
  --text <file>            Compare two language models' predictions of this text:
                           perplexity, KL divergence and top-token agreement
  --json                   Print JSON

convert <model> <output>   Write a .safetensors, .gguf or .npy file
  --tensor <pattern>       Only these tensors; * matches any text (repeatable)
  --dtype <type>           Store weights as float32, float16 or bfloat16
  --set <key[:type]=value> Set a metadata value (repeatable)
  --remove <key>           Remove a metadata key (repeatable)

run <model> [prompt]       Answer the prompt and stdin, or chat in the terminal
  --system <text>          The system message
  --raw                    Continue the prompt, without the chat template
  --max-tokens <count>     The maximum length of an answer
  --temperature <number>   The sampling temperature; 0 is greedy
  --seed <integer>         The sampling seed

serve <model>              Serve an OpenAI-compatible API on 127.0.0.1
  --port <number>          The port; the default is 8080, and 0 selects a free one
  --allow-origin <origin>  Let pages of this origin call the API (repeatable)
  --max-requests <count>   The limit on running and queued requests; the default is 16

cache [list]               List the downloaded files
  --json                   Print JSON
cache delete <model>       Delete the files of a URL or a repository
cache clear                Delete every downloaded file

run, serve and diff --text also accept --context <tokens> and --threads <count>.
Downloads are kept on disk and work offline, unless you pass --no-cache.

HF_TOKEN is sent only to Hugging Face. HF_ENDPOINT is the base URL of a mirror.
Exit status: 0 success, 1 differences or findings, 2 error, 128 + N signal N.`;

/**
 * Aborts `controller` on a termination signal, which lets a writer remove its temporary file, and sets the exit status.
 * A repeated signal is ignored, because npx forwards one that the terminal has already sent to the process group.
 */
function abortOnTermination(controller: AbortController): void {
  for (const signalName of TERMINATION_SIGNALS) {
    process.on(signalName, () => {
      process.exitCode ??= 128 + (constants.signals[signalName] ?? 0);
      controller.abort();
      setTimeout(() => process.exit(), CLEANUP_TIMEOUT_MS).unref();
    });
  }
}

function printError(error: unknown): void {
  const { message, code } = error as NodeJS.ErrnoException;
  console.error(`tensorspan: ${escapeControlCharacters(message)}`);
  if (error instanceof UsageError || `${code}`.startsWith("ERR_PARSE_ARGS")) console.error(`\n${USAGE}`);
  if (error instanceof HubAccessError) console.error("The token is read from the environment variable HF_TOKEN.");
  else if (hasStatus(error, "PermissionDenied") && error.httpStatus)
    console.error("For a gated Hugging Face repository, accept its terms and set HF_TOKEN.");
}

/** Returns the exit status, or `undefined` if a termination signal has set it. */
async function runCommandLine([commandName = "", ...args]: string[]): Promise<number | undefined> {
  const hasFlag = (...flags: string[]) => [commandName, ...args].some((arg) => flags.includes(arg));
  if (hasFlag("--help", "-h", "--version") || commandName === "help") {
    console.log(hasFlag("--version") ? VERSION : USAGE);
    return 0;
  }
  const controller = new AbortController();
  const progress = new ProgressBar();
  abortOnTermination(controller);
  try {
    const runCommand = COMMANDS.get(commandName);
    if (!runCommand)
      throw new UsageError(`expected the command inspect, diff, convert, run, serve or cache, got "${commandName}"`);
    const commandArgs = args.filter((arg) => arg !== "--no-cache");
    return await runCommand(commandArgs, { signal: controller.signal, progress, cache: !hasFlag("--no-cache") });
  } catch (error) {
    progress.clear();
    if (controller.signal.aborted) return undefined;
    controller.abort();
    printError(error);
    return EXIT_ERROR;
  }
}

// A consumer such as `head` may close the pipe early.
process.stdout.on("error", (error: NodeJS.ErrnoException) =>
  process.exit(error.code === "EPIPE" ? undefined : EXIT_ERROR),
);
// After SIGHUP the terminal is gone. A failed write of the progress bar must not end the process before its cleanup.
process.stderr.on("error", () => {});
process.exitCode = (await runCommandLine(process.argv.slice(2))) ?? process.exitCode;
