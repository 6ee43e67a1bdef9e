import { useState } from "preact/hooks";
import type { OnnxValueInfo } from "tensorspan";
import {
  formatBytes,
  formatCount,
  formatLargeCount,
  formatPercent,
  formatQuantity,
  formatShape,
} from "../../../analysis/format.js";
import {
  CACHE_BYTES_PER_VALUE,
  type CacheDtype,
  estimateCacheBytes,
  type LanguageModel,
} from "../../../analysis/kv-cache.js";
import { formatOverview } from "../../../analysis/overview.js";
import { Card, Meter, Select, StatisticList, Table } from "../components/controls.js";
import { Treemap } from "./treemap.js";
import type { ViewProps } from "./view-props.js";

const DEFAULT_CONTEXT_LENGTH = 8192;

function MemoryCard({ model, weightBytes }: { model: LanguageModel; weightBytes: number }) {
  const maxContextLength = model.contextLength ?? 16 * DEFAULT_CONTEXT_LENGTH;
  const [tokenCount, setTokenCount] = useState(Math.min(maxContextLength, DEFAULT_CONTEXT_LENGTH));
  const [cacheDtype, setCacheDtype] = useState<CacheDtype>("float16");
  const cacheBytes = estimateCacheBytes(model, tokenCount, cacheDtype);
  const sizes = { Weights: weightBytes, "KV cache": cacheBytes, Total: weightBytes + cacheBytes };
  return (
    <Card title="Memory">
      <div class="body">
        <div class="controls">
          <label class="field">
            <span>Context length</span>
            <input
              type="number"
              min={1}
              value={tokenCount || ""}
              onInput={(event) => setTokenCount(Math.max(0, event.currentTarget.valueAsNumber || 0))}
            />
          </label>
          <Select
            label="Cache type"
            value={cacheDtype}
            options={Object.keys(CACHE_BYTES_PER_VALUE) as CacheDtype[]}
            onChange={setCacheDtype}
          />
        </div>
        <input
          type="range"
          aria-label="Context, in powers of two"
          aria-valuetext={formatQuantity(tokenCount, "token")}
          min={Math.min(6, Math.floor(Math.log2(maxContextLength)))}
          max={Math.ceil(Math.log2(maxContextLength))}
          value={Math.ceil(Math.log2(tokenCount || 1))}
          onInput={(event) => setTokenCount(Math.min(maxContextLength, 2 ** event.currentTarget.valueAsNumber))}
        />
        <StatisticList small statistics={Object.entries(sizes).map(([label, bytes]) => [label, formatBytes(bytes)])} />
        <p class="muted">
          {formatBytes(estimateCacheBytes(model, 1, cacheDtype))} per token, if every attention layer keeps the whole
          context. A runtime needs working memory too.
        </p>
      </div>
    </Card>
  );
}

function GraphValuesCard({ title, values }: { title: string; values: readonly OnnxValueInfo[] }) {
  const renderCells = ({ name, dtype, shape }: OnnxValueInfo) => [name, dtype, shape && formatShape(shape)];
  return (
    <Card title={title} class="capped">
      <Table
        label={title}
        columns={{ Name: "name", Type: "", Shape: "text" }}
        items={values}
        renderCells={renderCells}
      />
    </Card>
  );
}

function ForeignNamesCard({ names }: { names: readonly string[] }) {
  const title = "Python names in the pickle";
  return (
    <Card title={title} class="capped">
      <p class="body muted">They are not executed here. Python calls them when it loads the file.</p>
      <Table label={title} columns={{ Name: "name" }} items={names} renderCells={(name) => [name]} />
    </Card>
  );
}

export function OverviewView({ report: { overview, tensors, signature } }: ViewProps) {
  return (
    <>
      <StatisticList statistics={formatOverview(overview)} />
      <Treemap entries={tensors} />
      <div class="columns">
        <Card title="Types">
          <Table
            label="Types"
            columns={{ Type: "name", Tensors: "number", Parameters: "number", Size: "number", Share: "percentage" }}
            items={overview.dtypes}
            renderCells={({ dtype, tensors, parameters, bytes }) => [
              dtype,
              formatCount(tensors),
              formatLargeCount(parameters),
              formatBytes(bytes),
              <>
                <Meter fraction={bytes / overview.bytes} />
                {formatPercent(bytes / (overview.bytes || 1))}
              </>,
            ]}
          />
        </Card>
        {overview.foreignNames && <ForeignNamesCard names={overview.foreignNames} />}
        {overview.languageModel && <MemoryCard model={overview.languageModel} weightBytes={overview.bytes} />}
        {signature && <GraphValuesCard title="Inputs" values={signature.inputs} />}
        {signature && <GraphValuesCard title="Outputs" values={signature.outputs} />}
      </div>
    </>
  );
}
