"""Writes cases.jsonl from the modules in cases/, with expected outputs from ONNX Runtime or onnx.reference.

Each case is a small model whose inputs have no declared shape, so that a test can choose static or dynamic shapes.
"""

import base64
import collections
import importlib
import json
import pathlib
import zlib

import case_builder
import numpy as np
import onnx
import onnx.reference
import onnxruntime
from onnx import helper, numpy_helper

DIRECTORY = pathlib.Path(__file__).parent


def build_model(root, arrays):
    """Returns the model that computes the node `root`, and the arrays for its inputs by name.

    `arrays` caches the array of each `Input` by its id, so that two models can share them.
    """
    rng = np.random.default_rng(zlib.crc32(root.describe().encode()))
    # The node list of each graph or function that is being built, outermost first.
    scopes = [[]]
    functions = []
    initializers = []
    feeds = {}
    names = {}
    # Keeps each named operand alive, because `names` is keyed by its id.
    operands = []

    def add_operand(operand):
        """Adds `operand` to the graph unless it is already there, and returns its name."""
        if operand is None:
            return ""
        if id(operand) not in names:
            name = names[id(operand)] = f"v{len(names)}"
            operands.append(operand)
            if isinstance(operand, case_builder.Node):
                add_node(operand, [name] + [f"{name}_{index}" for index in range(1, operand.output_count)])
            elif isinstance(operand, case_builder.Input):
                feeds[name] = arrays.setdefault(id(operand), operand.generate(rng))
            else:
                is_weight = isinstance(operand, case_builder.Weight)
                array = arrays.setdefault(id(operand), operand.source.generate(rng)) if is_weight else np.asarray(operand)
                is_python_float = isinstance(operand, (list, float)) and array.dtype == np.float64
                initializers.append(
                    numpy_helper.from_array(array.astype(np.float32) if is_python_float else array, name)
                )
        return names[id(operand)]

    def add_node(node, output_names):
        domain, _, op_type = node.op_type.rpartition(".")
        input_names = [add_operand(operand) for operand in node.inputs]
        attributes = {
            name: build_subgraph(value) if isinstance(value, case_builder.Subgraph) else value
            for name, value in node.attributes.items()
        }
        if isinstance(node, case_builder.Function):
            parameters = [case_builder.Input(f"parameter{index}", None) for index in range(len(node.inputs))]
            names.update({id(parameter): parameter.label for parameter in parameters})
            operands.extend(parameters)
            body, output_name = build_scope(node.build_body(*parameters))
            parameter_names = [parameter.label for parameter in parameters]
            opsets = [helper.make_opsetid("", root.opset)]
            functions.append(helper.make_function(domain, op_type, parameter_names, [output_name], body, opsets))
        scopes[-1].append(helper.make_node(op_type, input_names, output_names, domain=domain, **attributes))

    def build_scope(output):
        """Returns the nodes that compute `output`, and its name."""
        scopes.append([])
        output_name = add_operand(output)
        return scopes.pop(), output_name

    def build_subgraph(subgraph):
        body, output_name = build_scope(subgraph.output)
        return helper.make_graph(body, output_name, [], [onnx.ValueInfoProto(name=output_name)])

    def declare_input(name):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(feeds[name].dtype), None)

    output_names = ["" if index in root.omitted_outputs else f"y{index}" for index in range(root.output_count)]
    add_node(root, output_names)
    [nodes] = scopes
    outputs = [onnx.ValueInfoProto(name=name) for name in output_names if name]
    graph = helper.make_graph(nodes, "case", [declare_input(name) for name in feeds], outputs, initializers)
    # Version 5 of ai.onnx.ml replaces the older tree ensembles.
    versions = {"ai.onnx.ml": 5 if root.op_type.endswith(".TreeEnsemble") else 4}
    opsets = [helper.make_opsetid(domain, versions.get(domain, 1)) for domain in {node.domain for node in nodes} - {""}]
    opsets.insert(0, helper.make_opsetid("", root.opset))
    return helper.make_model(graph, ir_version=10, opset_imports=opsets, functions=functions), feeds


def compute_expected_outputs(case, model, feeds):
    if case.expected_error:
        return []
    if case.use_reference:
        return onnx.reference.ReferenceEvaluator(model).run(None, feeds)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def encode_base64(data):
    return base64.b64encode(data).decode()


def serialize_tensor(name, array, include_data=True):
    array = np.asarray(array)
    data = {"bytes": encode_base64(array.tobytes())} if include_data else {}
    return {"name": name, "dtype": array.dtype.name, "shape": array.shape} | data


def serialize_case(group, case):
    arrays = {}
    model, feeds = build_model(case, arrays)
    reference = build_model(case.equivalent, arrays) if case.equivalent else (model, feeds)
    outputs = zip(model.graph.output, compute_expected_outputs(case, *reference))
    record = {
        "group": group,
        "name": case.describe(),
        "operators": sorted({f"{node.domain}.{node.op_type}".lstrip(".") for node in model.graph.node}),
        "model": encode_base64(model.SerializeToString()),
        "inputs": [serialize_tensor(name, array) for name, array in feeds.items()],
        "outputs": [serialize_tensor(output.name, array, not case.moments) for output, array in outputs],
    }
    optional_fields = {
        "tolerance": case.tolerance,
        "stepCounts": case.step_counts,
        "moments": case.moments,
        "expectedError": case.expected_error,
    }
    return record | {key: value for key, value in optional_fields.items() if value}


onnxruntime.set_default_logger_severity(4)
records = []
for path in sorted((DIRECTORY / "cases").glob("*.py")):
    for case in importlib.import_module(f"cases.{path.stem}").CASES:
        try:
            records.append(serialize_case(path.stem, case))
        except Exception as error:
            raise SystemExit(f"{path.name}: {case.describe()}: {error}") from error
(DIRECTORY / "cases.jsonl").write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))
print(dict(collections.Counter(record["group"] for record in records)))
