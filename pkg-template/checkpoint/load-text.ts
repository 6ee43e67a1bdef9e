import { type IoOptions, openSource, type Source } from "../source/open.js";
import { readText } from "../source/text.js";
import { checkpointModule } from "./module.js";

/**
 * Reads a text file that accompanies a model, such as its `config.json`, with the retries and limits of every other
 * reader. The encoding is UTF-8, or UTF-16 with a byte order mark. Only the status `NotFound` means that it is absent.
 */
export async function loadText(source: Source, options: IoOptions = {}): Promise<string> {
  return readText(await openSource(source, options, checkpointModule));
}
