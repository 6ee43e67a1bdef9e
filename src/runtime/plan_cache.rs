//! The loaded specializations of one model, with least-recently-used eviction.

use super::executor::SessionId;
use super::source::SpecializationKey;
use super::specialization::Specialization;

/// The maximum number of loaded graphs, each of which holds its own weights.
const MAX_GRAPHS: usize = 4;
/// The maximum number of loaded probes.
const MAX_PROBES: usize = 256;

/// Identifies a specialization in a [`PlanCache`]. It is never reused.
pub(super) type SpecializationId = u64;

struct Entry {
    id: SpecializationId,
    key: SpecializationKey,
    specialization: Specialization,
    /// The sessions that may have state in it.
    sessions: Vec<SessionId>,
}

#[derive(Default)]
pub(super) struct PlanCache {
    /// Least recently used first.
    entries: Vec<Entry>,
    next_id: SpecializationId,
}

impl PlanCache {
    /// Looks up `key`, and marks its specialization as the most recently used.
    pub fn find(&mut self, key: &SpecializationKey) -> Option<SpecializationId> {
        let index = self.entries.iter().rposition(|entry| entry.key == *key)?;
        self.entries[index..].rotate_left(1);
        self.entries.last().map(|entry| entry.id)
    }

    /// Adds a specialization, and evicts others past the limit. One that holds a session's state is never evicted.
    pub fn insert(&mut self, key: SpecializationKey, specialization: Specialization) -> SpecializationId {
        let is_probe = specialization.is_probe;
        let is_same_kind = |entry: &Entry| entry.specialization.is_probe == is_probe;
        let limit = if is_probe { MAX_PROBES } else { MAX_GRAPHS };
        let mut excess = (self.entries.iter().filter(|entry| is_same_kind(entry)).count() + 1).saturating_sub(limit);
        self.entries.retain(|entry| {
            let is_evicted = excess > 0 && is_same_kind(entry) && entry.sessions.is_empty();
            excess -= usize::from(is_evicted);
            !is_evicted
        });
        self.next_id += 1;
        self.entries.push(Entry { id: self.next_id, key, specialization, sessions: Vec::new() });
        self.next_id
    }

    fn get_entry(&mut self, id: SpecializationId) -> &mut Entry {
        self.entries.iter_mut().rfind(|entry| entry.id == id).expect("the specialization is in use, and so is loaded")
    }

    /// Returns a specialization that was just found or inserted, or that holds a session's state.
    pub fn get(&mut self, id: SpecializationId) -> &mut Specialization {
        &mut self.get_entry(id).specialization
    }

    /// Records that `session` has state in a specialization.
    pub fn add_session(&mut self, id: SpecializationId, session: SessionId) {
        let sessions = &mut self.get_entry(id).sessions;
        if !sessions.contains(&session) {
            sessions.push(session);
        }
    }

    /// Frees the state of `session` in each specialization for which `is_needed` returns false.
    pub fn release_session(&mut self, session: SessionId, is_needed: impl Fn(SpecializationId) -> bool) {
        for entry in self.entries.iter_mut().filter(|entry| entry.sessions.contains(&session) && !is_needed(entry.id)) {
            entry.sessions.retain(|&other| other != session);
            if let Some(loaded) = entry.specialization.stateful_plan() {
                loaded.release_session(session);
            }
        }
    }

    pub fn specializations(&mut self) -> impl Iterator<Item = &mut Specialization> {
        self.entries.iter_mut().map(|entry| &mut entry.specialization)
    }
}
