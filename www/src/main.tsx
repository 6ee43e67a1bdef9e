// The page's entry point: the controls that open a model.
import { render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { FileButton } from "./components/controls.js";
import { TaskStatus } from "./components/task.js";
import { useTokenField } from "./components/token-field.js";
import { getSampleUrl, lacksLocalFiles, SAMPLES, useModelSource } from "./model-source.js";
import { useRoute } from "./route.js";
import { ChatSampleButton } from "./views/chat/sample.js";
import { ModelPage } from "./views/model-page.js";

function App() {
  const route = useRoute();
  const { openSource, openCount, dropTask } = useModelSource(route);
  const [addressText, setAddressText] = useState("");
  const [tokenField, showTokenField] = useTokenField();
  useEffect(() => setAddressText(route.model ?? ""), [route.model]);
  const onSubmit = (event: Event) => {
    event.preventDefault();
    openSource(addressText.trim());
  };
  return (
    <>
      <header>
        <h1>
          <img src="icon.svg" alt="" width="26" height="26" />
          tensorspan <span>inspector</span>
        </h1>
        <form onSubmit={onSubmit}>
          <input
            class="grow"
            type="text"
            required
            aria-label="Model URL or repository"
            placeholder="A URL, or a Hugging Face owner/repo"
            spellcheck={false}
            autocapitalize="off"
            value={addressText}
            onInput={(event) => setAddressText(event.currentTarget.value)}
          />
          {tokenField}
          <button type="submit" class="primary">
            Open
          </button>
          <FileButton label="Files" onFiles={openSource} />
          <FileButton label="Folder" directory onFiles={openSource} />
          <button type="button" onClick={showTokenField}>
            Token
          </button>
        </form>
        <p>
          Look inside a model without downloading it, or drop a model, image, audio or video file. Nothing is uploaded.
          Samples:
          {Object.entries(SAMPLES).map(([label, name]) => (
            <button key={name} type="button" class="link" onClick={() => openSource(getSampleUrl(name))}>
              {label}
            </button>
          ))}
          <ChatSampleButton class="link" />
        </p>
      </header>
      <TaskStatus task={dropTask} label="Opening the dropped files" />
      {lacksLocalFiles(route) ? (
        <main>
          <p class="notice" role="status">
            Drop {route.local} here again, or pick it with Files or Folder. A page cannot reopen local files by itself.
          </p>
        </main>
      ) : (
        <ModelPage key={route.model ?? route.localId ?? ""} {...{ route, openCount }} />
      )}
    </>
  );
}

render(<App />, document.body);
