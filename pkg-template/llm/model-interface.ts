import type { LanguageModel } from "./model.js";

/** The public members of `LanguageModel`, which a model in a worker also has. */
export type LanguageModelLike = { [Key in keyof LanguageModel]: LanguageModel[Key] };
