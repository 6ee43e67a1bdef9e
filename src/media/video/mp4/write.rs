//! Writes the framing of an MP4 file, with the `moov` box first.

use mp4_atom::esds::{DecoderConfig, DecoderSpecific, EsDescriptor};
use mp4_atom::{
    Audio, BufMut, Co64, Colr, Ctts, CttsEntry, Dinf, Dops, Dref, DrefEntry, Elst, ElstEntry, Encode, Esds, FixedPoint,
    Ftyp, Hdlr, Mdhd, Mvhd, Smhd, Stsc, StscEntry, Stss, Stsz, StszSamples, Stts, SttsEntry, Tkhd, Url, Visual, Vmhd,
    VpcC,
};

use crate::media::video::clip::{AudioCodec, Clip, ClipAudio, Packet};
use crate::media::video::color::BT709;
use crate::{Result, error};

type WriteResult = mp4_atom::Result<()>;

/// The ticks per second in which track and edit durations are measured.
const MOVIE_TIMESCALE: u32 = 48_000;

/// One track's packets, and their offsets in the file.
struct TrackWriter<'a> {
    audio: Option<&'a ClipAudio>,
    packets: Vec<Packet>,
    offsets: Vec<u64>,
    timescale: u32,
    /// The ticks per unit of [`Packet::time`].
    ticks_per_unit: u32,
    duration_seconds: f64,
}

/// Returns the file without the data of `packets`, and the offset in it at which each packet is inserted.
pub fn write_framing(clip: &Clip, packets: &[Packet]) -> Result<(Vec<u8>, Vec<u32>)> {
    let data_bytes: u64 = packets.iter().map(|packet| u64::from(packet.size)).sum();
    let write_header = |data_start: u64| {
        let mut bytes = Vec::new();
        let brands = [b"isom", b"iso6", b"mp41"].map(Into::into).to_vec();
        Ftyp { major_brand: b"isom".into(), minor_version: 512, compatible_brands: brands }.encode(&mut bytes)?;
        bytes.encode_atom(b"moov", |out| write_movie(out, clip, packets, data_start))?;
        bytes.extend([&1u32.to_be_bytes()[..], b"mdat", &(data_bytes + 16).to_be_bytes()].concat());
        Ok::<_, mp4_atom::Error>(bytes)
    };
    // The header's length does not depend on `data_start`, so a first pass determines it.
    let framing = write_header(0).and_then(|first_pass| write_header(first_pass.len() as u64));
    let framing = framing.map_err(|_| error!(InvalidArgument, "the encoder's output does not fit in an MP4 index"))?;
    let packet_offsets = vec![framing.len() as u32; packets.len()];
    Ok((framing, packet_offsets))
}

fn write_movie(out: &mut Vec<u8>, clip: &Clip, packets: &[Packet], mut offset: u64) -> WriteResult {
    let [frames, seconds] = clip.frame_rate;
    // A timescale of at least 10,000 lets other tools insert frames between these.
    let multiplier = 10_000u32.div_ceil(frames);
    let create_track = |audio, timescale, ticks_per_unit| TrackWriter {
        audio,
        packets: Vec::new(),
        offsets: Vec::new(),
        timescale,
        ticks_per_unit,
        duration_seconds: 0.0,
    };
    let mut tracks = vec![create_track(None, frames * multiplier, seconds * multiplier)];
    tracks.extend(clip.audio.as_ref().map(|audio| create_track(Some(audio), audio.timescale(), 1)));
    for packet in packets {
        let track = &mut tracks[usize::from(packet.is_audio)];
        track.packets.push(*packet);
        track.offsets.push(offset);
        offset += u64::from(packet.size);
    }
    for track in &mut tracks {
        track.duration_seconds =
            track.audio.map_or(clip.frames_to_seconds(track.packets.len() as u64), ClipAudio::duration_seconds);
    }
    let duration = tracks.iter().map(TrackWriter::movie_ticks).max().unwrap_or(0);
    let rate = FixedPoint::new(1, 0);
    let volume = FixedPoint::new(1, 0);
    Mvhd { timescale: MOVIE_TIMESCALE, duration, rate, volume, next_track_id: 3, ..Mvhd::default() }.encode(out)?;
    tracks.iter().try_for_each(|track| out.encode_atom(b"trak", |out| track.write_trak(out, clip)))
}

/// Returns each run of equal `values` as the value and its count.
fn encode_run_lengths<T: Copy + PartialEq>(values: impl Iterator<Item = T>) -> Vec<(T, u32)> {
    values.collect::<Vec<_>>().chunk_by(T::eq).map(|run| (run[0], run.len() as u32)).collect()
}

impl TrackWriter<'_> {
    fn movie_ticks(&self) -> u64 {
        (self.duration_seconds * f64::from(MOVIE_TIMESCALE)).round() as u64
    }

    /// Each packet's duration in ticks. The last audio packet's excludes its padding.
    fn durations(&self) -> impl Iterator<Item = u32> {
        let end = self.audio.map_or(u64::MAX, ClipAudio::end_tick);
        self.packets
            .iter()
            .map(move |packet| u64::from(packet.duration).min(end - packet.time) as u32 * self.ticks_per_unit)
    }

    /// Each packet's presentation time minus its decode time, in frames. It is negative for some reordered frames.
    fn cts_offsets(&self) -> impl Iterator<Item = i64> {
        self.packets
            .iter()
            .zip(0..)
            .map(|(packet, decode_index)| if packet.is_audio { 0 } else { packet.time as i64 - decode_index })
    }

    /// The amount to add to every composition offset so that none is negative.
    fn cts_shift(&self) -> i64 {
        -self.cts_offsets().min().unwrap_or(0).min(0)
    }

    fn write_trak(&self, out: &mut Vec<u8>, clip: &Clip) -> WriteResult {
        let is_audio = self.audio.is_some();
        let [width, height] = [clip.width, clip.height].map(|side| FixedPoint::new(if is_audio { 0 } else { side }, 0));
        let track_id = 1 + u32::from(is_audio);
        let volume = FixedPoint::new(is_audio.into(), 0);
        let duration = self.movie_ticks();
        Tkhd { track_id, duration, enabled: true, in_movie: true, volume, width, height, ..Tkhd::default() }
            .encode(out)?;
        let media_start =
            self.audio.map_or(self.cts_shift() as u64 * u64::from(self.ticks_per_unit), |audio| audio.delay.into());
        let edit =
            ElstEntry { segment_duration: duration, media_time: Some(media_start), media_rate: FixedPoint::new(1, 0) };
        out.encode_atom(b"edts", |out| Elst { entries: vec![edit] }.encode(out))?;
        out.encode_atom(b"mdia", |out| {
            let duration = self.durations().map(u64::from).sum();
            Mdhd { timescale: self.timescale, duration, language: "und".into(), ..Mdhd::default() }.encode(out)?;
            Hdlr { handler: if is_audio { b"soun" } else { b"vide" }.into(), name: String::new() }.encode(out)?;
            out.encode_atom(b"minf", |out| {
                if is_audio { Smhd::default().encode(out) } else { Vmhd::default().encode(out) }?;
                Dinf { dref: Dref { entries: vec![DrefEntry::Url(Url::default())] } }.encode(out)?;
                out.encode_atom(b"stbl", |out| self.write_sample_table(out, clip))
            })
        })
    }

    fn write_sample_table(&self, out: &mut Vec<u8>, clip: &Clip) -> WriteResult {
        out.encode_atom(b"stsd", |out| {
            1u64.encode(out)?;
            match self.audio {
                Some(audio) => write_audio_entry(out, audio),
                None => write_video_entry(out, clip),
            }
        })?;
        let durations = encode_run_lengths(self.durations()).into_iter();
        Stts {
            entries: durations.map(|(sample_delta, sample_count)| SttsEntry { sample_count, sample_delta }).collect(),
        }
        .encode(out)?;
        if self.cts_offsets().any(|offset| offset != 0) {
            let cts_shift = self.cts_shift();
            let cts_offsets = encode_run_lengths(
                self.cts_offsets().map(|offset| (offset + cts_shift) * i64::from(self.ticks_per_unit)),
            )
            .into_iter();
            let entries = cts_offsets.map(|(sample_offset, sample_count)| CttsEntry { sample_count, sample_offset });
            Ctts { entries: entries.collect() }.encode(out)?;
        }
        if self.packets.iter().any(|packet| !packet.is_key) {
            let keys = self.packets.iter().zip(1..).filter(|(packet, _)| packet.is_key).map(|(_, number)| number);
            Stss { entries: keys.collect() }.encode(out)?;
        }
        let sizes = self.packets.iter().map(|packet| packet.size).collect();
        Stsz { samples: StszSamples::Different { sizes } }.encode(out)?;
        let chunk_run = StscEntry { first_chunk: 1, samples_per_chunk: 1, sample_description_index: 1 };
        Stsc { entries: vec![chunk_run] }.encode(out)?;
        Co64 { entries: self.offsets.clone() }.encode(out)
    }
}

fn write_video_entry(out: &mut Vec<u8>, clip: &Clip) -> WriteResult {
    let (kind, record) = match clip.codec.as_str() {
        "h264" => (b"avc1", Some(b"avcC")),
        "av1" => (b"av01", Some(b"av1C")),
        _ => (b"vp09", None),
    };
    out.encode_atom(kind, |out| {
        Visual { data_reference_index: 1, width: clip.width, height: clip.height, ..Visual::default() }.encode(out)?;
        match record {
            Some(record) => out.encode_atom(record, |out| clip.create_record().as_slice().encode(out)),
            None => VpcC {
                profile: 0,
                level: 41,
                bit_depth: 8,
                chroma_subsampling: 1,
                video_full_range_flag: false,
                color_primaries: BT709,
                transfer_characteristics: BT709,
                matrix_coefficients: BT709,
                codec_initialization_data: Vec::new(),
            }
            .encode(out),
        }?;
        let code = BT709.into();
        Colr::Nclx {
            colour_primaries: code,
            transfer_characteristics: code,
            matrix_coefficients: code,
            full_range_flag: false,
        }
        .encode(out)
    })
}

fn write_audio_entry(out: &mut Vec<u8>, audio: &ClipAudio) -> WriteResult {
    out.encode_atom(if audio.codec == AudioCodec::Opus { b"Opus" } else { b"mp4a" }, |out| {
        // A rate above 65,535 is written as zero, and players read it from the codec's record.
        let sample_rate = FixedPoint::new(audio.timescale().try_into().unwrap_or(0), 0);
        Audio { data_reference_index: 1, channel_count: audio.channel_count.into(), sample_size: 16, sample_rate }
            .encode(out)?;
        if audio.codec == AudioCodec::Opus {
            let output_channel_count = audio.channel_count;
            let input_sample_rate = audio.sample_rate;
            let pre_skip = audio.delay;
            return Dops { output_channel_count, pre_skip, input_sample_rate, output_gain: 0, channel_mapping: None }
                .encode(out);
        }
        let dec_specific = Some(DecoderSpecific { raw: audio.config.clone(), ..DecoderSpecific::default() });
        let dec_config =
            DecoderConfig { object_type_indication: 0x40, stream_type: 5, dec_specific, ..DecoderConfig::default() };
        Esds { es_desc: EsDescriptor { es_id: 2, dec_config, ..EsDescriptor::default() } }.encode(out)
    })
}
