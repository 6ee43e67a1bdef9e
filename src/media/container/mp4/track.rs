//! The `moov` box: one track's sample tables and edit list.

use std::iter::repeat_n;

use mp4_atom::{Co64, Ctts, Elst, ElstEntry, Mdhd, Mvhd, Stco, Stsc, Stss, Stsz, StszSamples, Stts, Tkhd, Trex};

use super::boxes::{BoxBody, create_corruption_error};
use crate::media::container::index::{Sample, TrackKind, check_frame_count};
use crate::source::Limits;
use crate::{Result, bail};

/// The part of a track that has been read.
pub struct Mp4Track {
    pub(super) track_id: u32,
    pub samples: Vec<Sample>,
    /// The decode time of the next sample.
    pub(super) decode_time: i64,
    /// Each track's default sample fields. Only a fragmented file has any.
    pub(super) defaults: Vec<Trex>,
    pub last_duration: u32,
    pub timescale: u32,
    pub movie_timescale: u32,
    pub edits: Vec<ElstEntry>,
    /// The body of the `stsd` box.
    pub stsd: Vec<u8>,
    /// Whether a sample refers to another entry of `stsd` than the first.
    pub has_multiple_sample_entries: bool,
    /// The linear parts of the track's and the movie's transforms.
    pub matrices: [[f64; 4]; 2],
    /// Whether the file has an audio track.
    pub has_audio: bool,
    /// The text of Apple's gapless playback tag, `iTunSMPB`. It is empty if the tag is absent.
    pub gapless_tag: Vec<u8>,
    pub limits: Limits,
}

fn find_tracks(moov: BoxBody<'_>, kind: TrackKind) -> impl Iterator<Item = BoxBody<'_>> {
    let handler = if kind == TrackKind::Video { b"vide" } else { b"soun" };
    moov.find_all(b"trak").filter(move |trak| trak.get_child(b"mdia").get_child(b"hdlr").0.get(8..12) == Some(handler))
}

fn find_gapless_tag(moov: BoxBody<'_>) -> Option<&[u8]> {
    let items = BoxBody(moov.get_child(b"udta").get_child(b"meta").0.get(4..)?).get_child(b"ilst");
    let item = items.find_all(b"----").find(|item| item.get_child(b"name").0.ends_with(b"iTunSMPB"))?;
    item.get_child(b"data").0.get(8..)
}

impl Mp4Track {
    /// Parses the first enabled track of `kind`, or else the first track of `kind`.
    pub fn parse(moov: &[u8], kind: TrackKind, file_size: Option<u64>, limits: Limits) -> Result<Self> {
        let moov = BoxBody(moov);
        if moov.find_all(b"cmov").next().is_some() {
            bail!(Unsupported, "a compressed QuickTime index (cmov) is not supported. Remux the file to MP4");
        }
        let mvhd: Mvhd = moov.decode_required()?;
        // Chapter thumbnails are a video track too, but a disabled one.
        let is_disabled = |trak: &BoxBody| trak.get_child(b"tkhd").0.get(3).is_none_or(|flags| flags & 1 == 0);
        let trak = find_tracks(moov, kind).min_by_key(is_disabled).ok_or_else(|| kind.create_missing_error())?;
        let tkhd: Tkhd = trak.decode_required()?;
        let mdhd: Mdhd = trak.get_child(b"mdia").decode_required()?;
        if mdhd.timescale == 0 {
            return Err(create_corruption_error("the track's timescale is zero"));
        }
        let table = trak.get_child(b"mdia").get_child(b"minf").get_child(b"stbl");
        let defaults = moov.get_child(b"mvex").find_all(b"trex").take(1024).map(BoxBody::decode);
        let mut track = Self {
            track_id: tkhd.track_id,
            samples: Vec::new(),
            decode_time: 0,
            defaults: defaults.collect::<Result<_>>()?,
            last_duration: 0,
            timescale: mdhd.timescale,
            movie_timescale: mvhd.timescale.max(1),
            edits: trak.get_child(b"edts").decode_optional::<Elst>()?.unwrap_or_default().entries,
            stsd: table.get_child(b"stsd").0.to_vec(),
            has_multiple_sample_entries: false,
            matrices: [&tkhd.matrix, &mvhd.matrix].map(|m| [m.a, m.b, m.c, m.d].map(f64::from)),
            has_audio: find_tracks(moov, TrackKind::Audio).next().is_some(),
            gapless_tag: find_gapless_tag(moov).unwrap_or_default().to_vec(),
            limits,
        };
        track.read_sample_table(table, file_size)?;
        Ok(track)
    }

    pub fn is_fragmented(&self) -> bool {
        !self.defaults.is_empty()
    }

    /// Rejects a `count` above the limit, or above what a file of `file_size` bytes can hold.
    pub(super) fn check_sample_count(&self, count: u64, file_size: Option<u64>) -> Result<()> {
        if file_size.is_some_and(|size| count > size) {
            return Err(create_corruption_error(format_args!(
                "it declares {count} frames, more than the file has bytes"
            )));
        }
        check_frame_count(count, self.limits.frames)
    }

    /// Adds the next sample. `cts_offset` is read as signed, because muxers also store negative values in the unsigned field.
    pub(super) fn add_sample(&mut self, offset: u64, size: u32, duration: u32, cts_offset: i64, is_key: bool) {
        let time = self.decode_time + i64::from(cts_offset as i32);
        self.samples.push(Sample { offset, size, time, is_key: is_key && size > 0, is_hidden: size == 0 });
        self.decode_time += i64::from(duration);
        if duration > 0 {
            self.last_duration = duration;
        }
    }

    fn read_sample_table(&mut self, table: BoxBody, file_size: Option<u64>) -> Result<()> {
        if table.find_all(b"stz2").next().is_some() {
            bail!(Unsupported, "compact sample sizes (stz2) are not supported. Remux the file");
        }
        let sizes = match table.decode_optional::<Stsz>()?.unwrap_or_default().samples {
            StszSamples::Different { sizes } => sizes,
            StszSamples::Identical { count, size } => {
                self.check_sample_count(count.into(), file_size)?;
                vec![size; count as usize]
            }
        };
        if sizes.is_empty() {
            return Ok(());
        }
        check_frame_count(sizes.len() as u64, self.limits.frames)?;
        let chunk_offsets = match table.decode_optional::<Co64>()? {
            Some(co64) => co64.entries,
            None => table.decode_required::<Stco>()?.entries.into_iter().map(u64::from).collect(),
        };
        let stts = table.decode_required::<Stts>()?;
        let ctts = table.decode_optional::<Ctts>()?.unwrap_or_default();
        let mut durations = stts.entries.iter().flat_map(|run| repeat_n(run.sample_delta, run.sample_count as usize));
        let mut cts_offsets =
            ctts.entries.iter().flat_map(|run| repeat_n(run.sample_offset, run.sample_count as usize));
        let key_numbers = table.decode_optional::<Stss>()?.map(|stss| stss.entries);
        let mut chunk_runs = table.decode_required::<Stsc>()?.entries.into_iter().peekable();

        self.samples.reserve_exact(sizes.len());
        let mut sizes = sizes.into_iter();
        let mut samples_per_chunk = 0;
        for (number, mut offset) in (1..).zip(chunk_offsets) {
            while let Some(run) = chunk_runs.next_if(|run| run.first_chunk <= number) {
                samples_per_chunk = run.samples_per_chunk as usize;
                if run.sample_description_index > 1 {
                    self.has_multiple_sample_entries = true;
                }
            }
            for size in sizes.by_ref().take(samples_per_chunk) {
                let duration = durations.next().unwrap_or(self.last_duration);
                self.add_sample(offset, size, duration, cts_offsets.next().unwrap_or(0), key_numbers.is_none());
                offset = offset.saturating_add(size.into());
            }
        }
        if sizes.len() > 0 {
            return Err(create_corruption_error(format_args!("{} samples belong to no chunk", sizes.len())));
        }
        // If `stss` is empty, the first sample is taken to be a key frame.
        let key_numbers = key_numbers.map(|key_numbers| if key_numbers.is_empty() { vec![1] } else { key_numbers });
        for number in key_numbers.unwrap_or_default() {
            if let Some(sample) = self.samples.get_mut(number.wrapping_sub(1) as usize) {
                sample.is_key = !sample.is_hidden;
            }
        }
        Ok(())
    }
}
