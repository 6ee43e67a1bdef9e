//! Decodes AAC packets with rusty_aac. Symphonia rejects surround audio, and decodes HE-AAC without its upper band.

use rusty_aac::config::{self, aot};
use rusty_aac::decode::Decoder;

use super::super::track::Planes;
use super::reader::Codec;
use crate::media::audio::layout::Layout;
use crate::media::decode_error::create_corrupt_error;
use crate::{Error, Result, ensure, error};

pub struct AacCodec {
    decoder: Decoder,
    layout: Layout,
    packet_frames: usize,
}

fn convert_error(cause: rusty_aac::Error) -> Error {
    match cause {
        rusty_aac::Error::Unsupported(_) | rusty_aac::Error::Unimplemented(_) => {
            error!(UnsupportedCodec, "cannot decode this kind of AAC ({cause}). Convert it to AAC-LC")
        }
        cause => create_corrupt_error(cause),
    }
}

impl AacCodec {
    /// HE-AAC may be signaled only inside the packets, so the output layout is that of `first_packet`.
    pub fn new(audio_specific_config: &[u8], first_packet: &[u8]) -> Result<Self> {
        let config = config::parse(audio_specific_config).map_err(convert_error)?;
        // The library omits the upper band of AAC-ELD.
        ensure!(
            matches!(config.object_type, aot::AAC_MAIN | aot::AAC_LC | aot::AAC_LTP),
            UnsupportedCodec,
            "the AAC object type {} is not supported. Convert it to AAC-LC",
            config.object_type
        );
        let create_decoder = || Decoder::with_stream_config(config.clone()).map_err(convert_error);
        let output = create_decoder()?.decode(first_packet, None).map_err(convert_error)?;
        if output.frames() == 0 {
            return Err(create_corrupt_error("the first AAC packet has no audio"));
        }
        let layout = Layout { sample_rate: output.sample_rate, channels: output.channels.into(), frames: None };
        Ok(Self { decoder: create_decoder()?, layout, packet_frames: output.frames() })
    }
}

impl Codec for AacCodec {
    fn layout(&self) -> Layout {
        self.layout
    }

    fn delay_frames(&self) -> u64 {
        0
    }

    fn constant_packet_frames(&self) -> Option<usize> {
        Some(self.packet_frames)
    }

    fn count_frames(&self, _packet: &[u8]) -> Result<usize> {
        Ok(self.packet_frames)
    }

    fn decode(&mut self, packet: &[u8], planes: &mut Planes) -> Result<()> {
        let output = self.decoder.decode(packet, None).map_err(convert_error)?;
        let Layout { sample_rate, channels, .. } = self.layout;
        ensure!(
            (output.sample_rate, output.channels.into()) == (sample_rate, channels),
            Unsupported,
            "expected {channels} channels at {sample_rate} Hz in every AAC packet. Split the file"
        );
        if output.frames() != self.packet_frames {
            let cause =
                format_args!("expected {} frames in an AAC packet, got {}", self.packet_frames, output.frames());
            return Err(create_corrupt_error(cause));
        }
        for (channel, plane) in planes.iter_mut().enumerate() {
            plane.extend(output.samples.chunks_exact(channels).map(|frame| frame[channel]));
        }
        Ok(())
    }
}
