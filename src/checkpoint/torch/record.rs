//! Decides which parts of a foreign object appear in the flattened checkpoint, and under which names.

use std::collections::HashSet;

use foldhash::fast::RandomState;

use super::object::{Object, ObjectId, Record};

/// What a record stands for.
pub enum RecordContent<'a> {
    /// One other object, such as the value of an enum member.
    Alias(ObjectId),
    /// Nothing but its class.
    Empty,
    /// A `torch.nn.Module`: the alternating names and values of its `state_dict()` entries and of its submodules.
    Module(Vec<ObjectId>),
    /// Any other object.
    Fields(RecordFields<'a>),
}

/// The parts of an object, in the order in which they are listed.
pub struct RecordFields<'a> {
    /// Alternating keys and values: those of a dict subclass, the attributes, and the slots.
    pub entries: [&'a [ObjectId]; 3],
    /// The items of a list subclass.
    pub items: &'a [ObjectId],
    /// The constructor's arguments and a state that is not a dict, under fixed names.
    pub extras: Vec<(&'static str, ObjectId)>,
}

fn get_entries(objects: &[Object], id: ObjectId) -> Option<&[ObjectId]> {
    match &objects[id] {
        Object::Dict(entries) => Some(entries),
        Object::None => Some(&[]),
        _ => None,
    }
}

/// Returns the attributes and the slots, if `state` has one of the two forms of Python's default `__getstate__`.
fn split_state(objects: &[Object], state: ObjectId) -> Option<[&[ObjectId]; 2]> {
    match &objects[state] {
        Object::Dict(attributes) => Some([attributes, &[]]),
        Object::List(parts) if parts.len() == 2 && matches!(objects[parts[1]], Object::Dict(_)) => {
            Some([get_entries(objects, parts[0])?, get_entries(objects, parts[1])?])
        }
        _ => None,
    }
}

fn find_attribute(objects: &[Object], attributes: &[ObjectId], name: &str) -> Option<ObjectId> {
    attributes.chunks_exact(2).find(|pair| objects[pair[0]].as_text() == Some(name)).map(|pair| pair[1])
}

/// Returns the alternating names and values of `record`'s `__dict__`.
fn get_attributes<'a>(objects: &'a [Object], record: &Record) -> &'a [ObjectId] {
    // An FX `GraphModule` is pickled as a call whose first argument is its `__dict__`.
    let attributes = if record.get_class_name(objects) == Some("torch.fx.graph_module.reduce_graph_module") {
        objects[record.arguments].as_list().and_then(|arguments| get_entries(objects, *arguments.first()?))
    } else {
        record.state.and_then(|state| split_state(objects, state)).map(|[attributes, _]| attributes)
    };
    attributes.unwrap_or_default()
}

/// Follows `Module.state_dict`: the parameters, the persistent buffers and the submodules, except those that are `None`.
fn list_module_entries(objects: &[Object], attributes: &[ObjectId]) -> Option<Vec<ObjectId>> {
    let get_pairs = |name| Some(get_entries(objects, find_attribute(objects, attributes, name)?)?.chunks_exact(2));
    let parameters = get_pairs("_parameters")?;
    let buffers = get_pairs("_buffers")?;
    let submodules = get_pairs("_modules")?;
    let excluded = find_attribute(objects, attributes, "_non_persistent_buffers_set");
    let excluded = excluded.and_then(|id| objects[id].as_list()).unwrap_or_default();
    let excluded: HashSet<_, RandomState> = excluded.iter().map(|&id| objects[id].as_text()).collect();
    let buffers = buffers.filter(|pair| !excluded.contains(&objects[pair[0]].as_text()));
    let pairs = parameters.chain(buffers).chain(submodules).filter(|pair| !matches!(objects[pair[1]], Object::None));
    Some(pairs.flatten().copied().collect())
}

pub fn classify_record<'a>(objects: &'a [Object], record: &'a Record) -> RecordContent<'a> {
    let mut fields = RecordFields { entries: [&record.entries, &[], &[]], items: &record.items, extras: Vec::new() };
    if let Some(state) = record.state {
        match split_state(objects, state) {
            Some(parts) => fields.entries[1..].copy_from_slice(&parts),
            None => fields.extras.push(("state", state)),
        }
    }
    let attributes = get_attributes(objects, record);
    if let Some(entries) = list_module_entries(objects, attributes) {
        return RecordContent::Module(entries);
    }
    // OmegaConf wraps every value in a node, whose other attributes are its parent and its type.
    if record.get_class_name(objects).is_some_and(|name| name.starts_with("omegaconf."))
        && let Some(value) = ["_content", "_val"].iter().find_map(|name| find_attribute(objects, attributes, name))
    {
        return RecordContent::Alias(value);
    }
    // The classes among the arguments, such as the factory of a `defaultdict`, are not data.
    let arguments = objects[record.arguments].as_list().unwrap_or_default();
    let has_arguments = arguments.iter().any(|&id| !matches!(objects[id], Object::Foreign(_) | Object::Global(_)));
    let is_empty = fields.entries.iter().all(|part| part.is_empty()) && fields.items.is_empty();
    match (is_empty && fields.extras.is_empty(), has_arguments, arguments) {
        (true, false, _) => return RecordContent::Empty,
        (true, true, &[argument]) => return RecordContent::Alias(argument),
        (true, true, _) => return RecordContent::Alias(record.arguments),
        (false, true, _) => fields.extras.push(("args", record.arguments)),
        (false, false, _) => {}
    }
    RecordContent::Fields(fields)
}

/// An upper bound of the number of references that [`classify_record`] reads, within a constant factor.
pub fn count_record_references(objects: &[Object], record: &Record) -> usize {
    let count_children = |id: ObjectId| objects[id].as_list().or(get_entries(objects, id)).map_or(0, <[_]>::len);
    let attributes = get_attributes(objects, record);
    let module_parts = ["_parameters", "_buffers", "_modules", "_non_persistent_buffers_set"];
    let module_parts = module_parts.iter().filter_map(|name| find_attribute(objects, attributes, name));
    attributes.len() + module_parts.chain([record.arguments]).map(count_children).sum::<usize>()
}
