import type { ModelWorker } from "../model-worker.js";
import type { Route } from "../route.js";
import type { ModelReport } from "../worker/methods.js";

/** The properties of every tab. */
export interface ViewProps {
  worker: ModelWorker;
  report: ModelReport;
  route: Route;
  /** The names of the tensors that are checked for export. */
  checkedNames: ReadonlySet<string>;
  setCheckedNames(names: ReadonlySet<string>): void;
}
