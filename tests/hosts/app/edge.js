import { runTasks } from "./tasks.js";

export default { fetch: async () => Response.json(await runTasks()) };
