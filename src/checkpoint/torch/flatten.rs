//! Flattens nested containers into dotted names.

use std::collections::HashSet;

use foldhash::fast::RandomState;

use super::object::{Global, Object, ObjectId, Record, TensorView};
use super::record::{RecordContent, classify_record, count_record_references};
use crate::checkpoint::names::sanitize_text;
use crate::checkpoint::value::Value;
use crate::source::Limits;
use crate::{Result, bail, ensure, error};

/// The estimated memory of one output item, in addition to its name and its text.
const ITEM_OVERHEAD_BYTES: usize = 32;
/// The number of nested wrappers, such as a config node around an enum member, that add no level to a name.
const MAX_ALIAS_DEPTH: usize = 4;

/// The tensors and the plain values of a pickle, in its order.
#[derive(Default)]
pub struct FlatPickle {
    pub tensors: Vec<(String, TensorView)>,
    pub values: Vec<(String, Value)>,
    /// The distinct globals that are not on the allowlist.
    pub foreign_names: Vec<String>,
}

struct Flattener<'a> {
    objects: &'a [Object],
    limits: &'a Limits,
    /// The containers that enclose the current object.
    ancestors: Vec<ObjectId>,
    /// The number of references to an ancestor that have been skipped.
    back_reference_count: usize,
    /// The containers from which a cycle is reachable. Each is listed once, since a cyclic graph has too many paths.
    cyclic_containers: HashSet<ObjectId, RandomState>,
    /// The bytes that the output may still take. Shared containers could make it exponential in the pickle's length.
    byte_budget: usize,
    output: FlatPickle,
}

pub fn flatten_pickle(objects: &[Object], root: ObjectId, pickle_bytes: usize, limits: &Limits) -> Result<FlatPickle> {
    let byte_budget = pickle_bytes.saturating_mul(128).clamp(16 << 20, 1 << 30);
    let mut flattener = Flattener {
        objects,
        limits,
        ancestors: Vec::new(),
        back_reference_count: 0,
        cyclic_containers: HashSet::default(),
        byte_budget,
        output: FlatPickle { foreign_names: list_foreign_names(objects), ..FlatPickle::default() },
    };
    flattener.visit_object(root, String::new())?;
    Ok(flattener.output)
}

fn list_foreign_names(objects: &[Object]) -> Vec<String> {
    let mut seen = HashSet::with_hasher(RandomState::default());
    let names = objects.iter().filter_map(|object| if let Object::Foreign(name) = object { Some(name) } else { None });
    names.filter(|&name| seen.insert(name)).map(|name| name.to_string()).collect()
}

impl<'a> Flattener<'a> {
    fn consume_budget(&mut self, bytes: usize) -> Result<()> {
        let remaining_budget = self.byte_budget.checked_sub(bytes.saturating_add(ITEM_OVERHEAD_BYTES));
        self.byte_budget = remaining_budget
            .ok_or_else(|| error!(LimitExceeded, "the pickle repeats shared objects too many times"))?;
        Ok(())
    }

    fn classify(&mut self, record: &'a Record) -> Result<RecordContent<'a>> {
        self.consume_budget(count_record_references(self.objects, record))?;
        Ok(classify_record(self.objects, record))
    }

    /// Follows the records that stand for another object. It stops at a record if they form a cycle.
    fn resolve_aliases(&mut self, mut id: ObjectId) -> Result<ObjectId> {
        for _ in 0..MAX_ALIAS_DEPTH {
            let Object::Record(record) = &self.objects[id] else { break };
            let RecordContent::Alias(target) = self.classify(record)? else { break };
            id = target;
        }
        Ok(id)
    }

    /// Returns `None` for a tensor or a container. A class, and an object without content, become the class's name.
    fn convert_scalar(&mut self, id: ObjectId) -> Result<Option<Value>> {
        let objects = self.objects;
        let value = match &objects[self.resolve_aliases(id)?] {
            Object::None => Value::Null,
            &Object::Bool(flag) => Value::Bool(flag),
            &Object::Int(number) => Value::Int(number.into()),
            Object::BigInt(number) => Value::Int(**number),
            &Object::Float(number) => Value::Float(number),
            Object::Text(text) | Object::Foreign(text) => Value::Text(text.to_string()),
            Object::Bytes(bytes) => Value::Bytes(bytes.to_vec()),
            Object::Global(Global::Dtype(name, _)) => Value::Text(format!("torch.{name}")),
            Object::Global(_) => Value::Null,
            Object::Record(record) if matches!(self.classify(record)?, RecordContent::Empty) => {
                record.get_class_name(objects).map_or(Value::Null, |name| Value::Text(name.into()))
            }
            Object::Storage(_) => bail!(Unsupported, "the pickle contains a storage outside a tensor. Save a tensor"),
            Object::List(_) | Object::Dict(_) | Object::Record(_) | Object::Tensor(_) => return Ok(None),
        };
        self.consume_budget(match &value {
            Value::Text(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            _ => 0,
        })?;
        Ok(Some(value))
    }

    /// Converts a scalar or a list of scalars.
    fn convert_plain_value(&mut self, id: ObjectId) -> Result<Option<Value>> {
        let Some(items) = self.objects[self.resolve_aliases(id)?].as_list() else { return self.convert_scalar(id) };
        let values: Option<Vec<_>> = items.iter().map(|&item| self.convert_scalar(item)).collect::<Result<_>>()?;
        Ok(values.map(Value::List))
    }

    fn visit_object(&mut self, id: ObjectId, name: String) -> Result<()> {
        self.consume_budget(name.len())?;
        let id = self.resolve_aliases(id)?;
        if let Object::Tensor(view) = &self.objects[id] {
            self.consume_budget(64 + 16 * view.shape.len())?;
            self.output.tensors.push((name, TensorView::clone(view)));
            return Limits::check(self.output.tensors.len() as u64, "tensors", self.limits.tensors, "tensors");
        }
        match self.convert_plain_value(id)? {
            Some(value) => self.output.values.push((name, value)),
            None => self.visit_container(id, &name)?,
        }
        Ok(())
    }

    fn visit_container(&mut self, id: ObjectId, name: &str) -> Result<()> {
        if self.ancestors.contains(&id) {
            // Foreign objects commonly reference their owners.
            ensure!(
                !self.output.foreign_names.is_empty(),
                CorruptFile,
                "the pickle's container \"{}\" contains itself",
                sanitize_text(name)
            );
            self.back_reference_count += 1;
            return Ok(());
        }
        if self.cyclic_containers.contains(&id) {
            self.back_reference_count += 1;
            return Ok(());
        }
        let prefix = if self.ancestors.is_empty() { String::new() } else { format!("{name}.") };
        self.ancestors.push(id);
        self.limits.check_nesting(self.ancestors.len() as u64, "levels of containers")?;
        let initial_count = self.back_reference_count;
        match &self.objects[id] {
            Object::Dict(entries) => self.visit_entries(entries, &prefix)?,
            Object::Record(record) => self.visit_record(record, &prefix)?,
            list => self.visit_items(list.as_list().unwrap_or_default(), &prefix)?,
        }
        if self.back_reference_count > initial_count {
            self.cyclic_containers.insert(id);
        }
        self.ancestors.pop();
        Ok(())
    }

    fn visit_record(&mut self, record: &'a Record, prefix: &str) -> Result<()> {
        match self.classify(record)? {
            RecordContent::Module(entries) => self.visit_entries(&entries, prefix),
            RecordContent::Fields(fields) => {
                let [entries, attributes, slots] = fields.entries;
                self.visit_entries(entries, prefix)?;
                self.visit_entries(&remove_mirrored_attributes(self.objects, entries, attributes), prefix)?;
                self.visit_entries(slots, prefix)?;
                self.visit_items(fields.items, prefix)?;
                fields.extras.iter().try_for_each(|&(key, id)| self.visit_object(id, format!("{prefix}{key}")))
            }
            RecordContent::Alias(target) => self.visit_items(&[target], prefix),
            RecordContent::Empty => Ok(()),
        }
    }

    /// An entry whose key is not a plain value, such as a parameter in an optimizer's state, is named by its index.
    fn visit_entries(&mut self, entries: &[ObjectId], prefix: &str) -> Result<()> {
        entries.chunks_exact(2).enumerate().try_for_each(|(index, pair)| {
            let key_id = self.resolve_aliases(pair[0])?;
            // An object without content converts to its class's name, which other keys may share.
            let is_record = matches!(self.objects[key_id], Object::Record(_));
            let key = if is_record { None } else { self.convert_plain_value(key_id)? };
            let key = key.unwrap_or(Value::Int(index as i128));
            self.visit_object(pair[1], format!("{prefix}{}", format_key(&key)))
        })
    }

    fn visit_items(&mut self, items: &[ObjectId], prefix: &str) -> Result<()> {
        items.iter().enumerate().try_for_each(|(index, &item)| self.visit_object(item, format!("{prefix}{index}")))
    }
}

/// Returns the `attributes` that are not also in `entries`. `EasyDict` and `ModelOutput` store each item as both.
fn remove_mirrored_attributes(objects: &[Object], entries: &[ObjectId], attributes: &[ObjectId]) -> Vec<ObjectId> {
    let identify_pair = |pair: &[ObjectId]| (objects[pair[0]].as_text(), pair[1]);
    let entry_pairs: HashSet<_, RandomState> = entries.chunks_exact(2).map(identify_pair).collect();
    attributes.chunks_exact(2).filter(|pair| !entry_pairs.contains(&identify_pair(pair))).flatten().copied().collect()
}

/// Formats a dict key approximately as Python's `str` does.
fn format_key(key: &Value) -> String {
    match key {
        Value::Text(text) => text.clone(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => format!("{number:?}"),
        Value::Bool(flag) => if *flag { "True" } else { "False" }.into(),
        Value::Bytes(bytes) => String::from_utf8_lossy(bytes).into(),
        Value::List(items) => format!("({})", items.iter().map(format_key).collect::<Vec<_>>().join(", ")),
        Value::Null | Value::Map(_) => "None".into(),
    }
}
