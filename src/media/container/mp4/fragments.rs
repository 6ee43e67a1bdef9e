//! Fragmented files: the samples of each `moof` box, and the offsets of later ones.

use mp4_atom::{Sidx, Tfdt, Tfhd, Tfra, Trun, TrunSamples};

use super::boxes::{BoxBody, create_corruption_error};
use super::track::Mp4Track;
use crate::Result;
use crate::media::container::index::MAX_OFFSET;
use crate::source::SparseFile;

const SAMPLE_IS_NON_SYNC: u32 = 1 << 16;
const SAMPLE_DEPENDS_ON_OTHERS: u32 = 1 << 24;
/// The number of fragments that are requested together.
const BATCH_SIZE: usize = 48;
const MAX_MFRA_BYTES: u32 = 4 << 20;

impl Mp4Track {
    /// Adds the samples of the `moof` box at `moof_offset`.
    pub fn add_fragment(&mut self, moof: &[u8], moof_offset: u64, file_size: Option<u64>) -> Result<()> {
        // By default, each run's data follows that of the previous run, even one of another track.
        let mut offset = moof_offset;
        for traf in BoxBody(moof).find_all(b"traf") {
            let header: Tfhd = traf.decode_required()?;
            let defaults = self.defaults.iter().find(|trex| trex.track_id == header.track_id).cloned();
            let defaults = defaults.unwrap_or_default();
            let default_size = header.default_sample_size.unwrap_or(defaults.default_sample_size);
            let is_selected = header.track_id == self.track_id;
            if let Some(tfdt) = traf.decode_optional::<Tfdt>()?.filter(|_| is_selected) {
                self.decode_time = (tfdt.base_media_decode_time as i64).clamp(-1 << 60, 1 << 60);
            }
            if is_selected && header.sample_description_index.is_some_and(|index| index > 1) {
                self.has_multiple_sample_entries = true;
            }
            let base =
                header.base_data_offset.unwrap_or(if header.default_base_is_moof { moof_offset } else { offset });
            offset = base;
            for run in traf.find_all(b"trun") {
                let run: Trun = run.decode()?;
                if let Some(data_offset) = run.data_offset {
                    offset = base
                        .checked_add_signed(data_offset.into())
                        .ok_or_else(|| create_corruption_error("a fragment's data offset is out of range"))?;
                }
                if is_selected {
                    self.check_sample_count(self.samples.len() as u64 + run.samples.len() as u64, file_size)?;
                } else if let TrunSamples::Inherited { count, .. } = run.samples {
                    offset = offset.saturating_add(u64::from(count) * u64::from(default_size));
                    continue;
                }
                for entry in &run.samples {
                    let size = entry.size.unwrap_or(default_size);
                    if is_selected {
                        let duration = entry.duration.or(header.default_sample_duration);
                        let duration = duration.unwrap_or(defaults.default_sample_duration);
                        let flags =
                            entry.flags.or(header.default_sample_flags).unwrap_or(defaults.default_sample_flags);
                        let is_key = flags & (SAMPLE_IS_NON_SYNC | SAMPLE_DEPENDS_ON_OTHERS) == 0;
                        self.add_sample(offset, size, duration, entry.cts.unwrap_or(0), is_key);
                    }
                    offset = offset.saturating_add(size.into());
                }
            }
        }
        Ok(())
    }
}

/// The fragment offsets that the file declares. They are used only for prefetching, so they may be wrong.
#[derive(Default)]
pub struct FragmentHints {
    /// In reverse order.
    offsets: Vec<u64>,
    is_loaded: bool,
}

impl FragmentHints {
    fn set_offsets(&mut self, offsets: impl Iterator<Item = u64>) {
        self.offsets = offsets.filter(|&offset| offset < MAX_OFFSET).collect();
        self.offsets.dedup();
        self.offsets.reverse();
        self.is_loaded = true;
    }

    /// Reads the offsets from a `sidx` box, whose body is at `body_offset`.
    pub fn read_sidx(&mut self, body: &[u8], body_offset: u64) {
        let Some(sidx) = BoxBody(body).decode::<Sidx>().ok().filter(|sidx| sidx.references.len() > 1) else { return };
        let mut next = (body_offset + body.len() as u64).saturating_add(sidx.first_offset);
        self.set_offsets(sidx.references.iter().map(|reference| {
            next = next.saturating_add(reference.referenced_size.into());
            next
        }));
    }

    /// Reads the offsets from the `mfra` box at the end of the file, unless they are already loaded.
    pub fn read_mfra(&mut self, file: &SparseFile, size: Option<u64>) -> Result<()> {
        let Some(size) = size.filter(|&size| !self.is_loaded && size >= 16) else { return Ok(()) };
        let mfro: [u8; 16] = file.read_array(size - 16)?;
        let length = u32::from_be_bytes([mfro[12], mfro[13], mfro[14], mfro[15]]);
        let start = size.checked_sub(length.into()).filter(|_| &mfro[4..8] == b"mfro" && length <= MAX_MFRA_BYTES);
        let trailer = BoxBody(start.map_or(Ok(&[][..]), |start| file.read_exact(start, length as usize))?);
        let entries = trailer.get_child(b"mfra").decode_required::<Tfra>().map(|tfra| tfra.entries).unwrap_or_default();
        self.set_offsets(entries.iter().map(|entry| entry.moof_offset));
        Ok(())
    }

    /// Removes and returns the next offsets after `position`. Returns none until `position` has passed the previous batch.
    pub fn take_batch(&mut self, position: u64) -> Vec<u64> {
        let mut is_batch_consumed = false;
        while self.offsets.pop_if(|offset| *offset <= position).is_some() {
            is_batch_consumed = true;
        }
        self.offsets.split_off(self.offsets.len().saturating_sub(if is_batch_consumed { BATCH_SIZE } else { 0 }))
    }
}
