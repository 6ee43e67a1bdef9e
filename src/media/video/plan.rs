//! Selects the samples that a set of frames depends on, so that no group of pictures (GOP) is decoded twice.

use std::ops::RangeInclusive;

use super::track::Track;
use crate::media::container::{MAX_OFFSET, create_truncation_error};
use crate::source::{ByteRange, coalesce_ranges};
use crate::{Result, bail};

/// Samples further apart than this are read separately.
const MAX_GAP_BYTES: u64 = 256 << 10;
/// The maximum length of a read of several samples.
const MAX_READ_BYTES: u64 = 2 << 20;
/// The prefix of a key frame that suffices to classify it.
const KEY_PREFIX_BYTES: u32 = 4 << 10;

/// A sample to send to the decoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct PlannedPacket {
    /// Its offset in the file.
    pub offset: u64,
    /// Its length in bytes.
    pub size: u32,
    /// Its position among all samples in presentation order, which identifies its decoded frame.
    pub rank: u32,
    /// Whether the container marks it as a key frame.
    pub is_key: bool,
    /// Whether its frame was requested. Otherwise it is only a possible reference.
    pub is_requested: bool,
}

/// One read of the file, and the samples in it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct PlannedRead {
    /// The bytes from the first packet through the last.
    pub range: ByteRange,
    /// Whether the decoder seeks here: no packet from here on depends on an earlier read.
    pub is_seek: bool,
    /// At least one packet, in decode order.
    pub packets: Vec<PlannedPacket>,
}

impl Track {
    /// Returns the key sample from which to decode `sample_index`. A leading frame of an open GOP needs the previous one.
    fn find_start_key(&self, sample_index: u32) -> u32 {
        let get_time = |index: u32| self.samples[index as usize].time;
        let latest = self.key_indices.partition_point(|&key| key <= sample_index).saturating_sub(1);
        let is_leading = get_time(self.key_indices[latest]) > get_time(sample_index);
        self.key_indices[latest.saturating_sub(usize::from(is_leading))]
    }

    /// Returns the range of each non-empty key sample that [`Track::classify_packet`] needs.
    pub fn get_key_prefixes(&self) -> Vec<ByteRange> {
        let keys = self
            .key_indices
            .iter()
            .map(|&index| self.samples[index as usize])
            .filter(|key| key.size > 0 && key.offset < MAX_OFFSET);
        keys.map(|key| ByteRange { offset: key.offset, length: key.size.min(KEY_PREFIX_BYTES).into() }).collect()
    }

    /// Prevents later plans from starting at the key samples at `offsets`, except at the first one of the track.
    pub fn exclude_keys(&mut self, mut offsets: Vec<u64>) {
        offsets.sort_unstable();
        let first = self.key_indices[0];
        let samples = &self.samples;
        self.key_indices.retain(|&key| key == first || offsets.binary_search(&samples[key as usize].offset).is_err());
    }

    /// Returns the disjoint ranges of samples to decode for the sorted sample indices `requested`.
    fn get_decode_ranges(&self, requested: &[u32]) -> Vec<RangeInclusive<u32>> {
        let mut ranges: Vec<RangeInclusive<u32>> = Vec::new();
        for &last in requested {
            let mut first = self.find_start_key(last);
            while let Some(overlapping) = ranges.pop_if(|range| *range.end() >= first) {
                first = first.min(*overlapping.start());
            }
            ranges.push(first..=last);
        }
        ranges
    }

    /// Returns the reads for the samples in `range`.
    fn plan_reads(&self, range: RangeInclusive<u32>, requested: &[u32]) -> Result<Vec<PlannedRead>> {
        let mut packets = Vec::new();
        for index in range {
            let sample = self.samples[index as usize];
            if sample.offset >= MAX_OFFSET {
                return Err(create_truncation_error("before a frame that its index lists"));
            }
            if sample.size > 0 {
                let rank = self.ranks[index as usize];
                let is_requested = requested.binary_search(&index).is_ok();
                let is_key = sample.is_key;
                packets.push(PlannedPacket { offset: sample.offset, size: sample.size, rank, is_key, is_requested });
            } else if !sample.is_hidden {
                bail!(Unavailable, "a frame depends on a GOP that its cues omit. Open the file without `trustCues`");
            }
        }
        let get_range = |packet: &PlannedPacket| ByteRange { offset: packet.offset, length: packet.size.into() };
        let mut start = 0;
        let create_read = |end: u32| {
            let packets = packets[start..end as usize].to_vec();
            let offset = packets[0].offset;
            let range = ByteRange { offset, length: get_range(&packets[packets.len() - 1]).end() - offset };
            let is_seek = start == 0;
            start = end as usize;
            PlannedRead { range, is_seek, packets }
        };
        let ends = coalesce_ranges(packets.iter().map(get_range), MAX_GAP_BYTES, MAX_READ_BYTES);
        Ok(ends.into_iter().map(create_read).collect())
    }

    /// Plans the frames at `frame_indices`, which may repeat and be in any order. Returns the reads of each of at most
    /// `max_decoders` decoders, which are independent and have similar packet counts.
    pub fn plan_decode(&self, frame_indices: &[u32], max_decoders: usize) -> Result<Vec<Vec<PlannedRead>>> {
        if let Some(reason) = self.description.unsupported_reason {
            bail!(Unsupported, "the video cannot be decoded, because {reason}");
        }
        let mut requested = self.get_sample_indices(frame_indices)?;
        requested.sort_unstable();
        let ranges = self.get_decode_ranges(&requested);
        let count_samples = |range: &RangeInclusive<u32>| u64::from(range.end() - range.start()) + 1;
        let total_count: u64 = ranges.iter().map(count_samples).sum();
        let mut assigned_count = 0;
        let mut decoders: Vec<Vec<PlannedRead>> = Vec::new();
        for range in ranges {
            let midpoint = assigned_count + count_samples(&range) / 2;
            assigned_count += count_samples(&range);
            let reads = self.plan_reads(range, &requested)?;
            let is_full = midpoint * max_decoders as u64 >= total_count * decoders.len() as u64;
            match decoders.last_mut() {
                Some(decoder) if !is_full => decoder.extend(reads),
                _ => decoders.push(reads),
            }
        }
        Ok(decoders)
    }
}
