//! GPT-2's mapping between bytes and printable characters.

/// The character of each byte: itself if it is printable in Latin-1, and otherwise the next one from U+0100.
const CHARACTERS: [char; 256] = {
    let mut characters = ['\0'; 256];
    let mut next_code = 0x100;
    let mut byte = 0;
    while byte < 256 {
        let is_printable = matches!(byte, 0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF);
        characters[byte as usize] = char::from_u32(if is_printable { byte } else { next_code }).unwrap();
        next_code += !is_printable as u32;
        byte += 1;
    }
    characters
};

/// The inverse of [`CHARACTERS`], by code point.
const BYTES: [Option<u8>; 0x144] = {
    let mut bytes = [None; 0x144];
    let mut byte = 0;
    while byte < 256 {
        bytes[CHARACTERS[byte] as usize] = Some(byte as u8);
        byte += 1;
    }
    bytes
};

/// Appends the character of each byte of `text` to `output`.
pub(super) fn encode_bytes(text: &str, output: &mut String) {
    for byte in text.bytes() {
        output.push(CHARACTERS[byte as usize]);
    }
}

/// Appends the bytes that `spelling` stands for. Returns `None` if it has a character outside the mapping.
pub(super) fn decode_bytes(mut spelling: &[u8], output: &mut Vec<u8>) -> Option<()> {
    loop {
        // Every character of the mapping has one or two bytes in UTF-8.
        let (code_point, remainder) = match *spelling {
            [] => return Some(()),
            [byte @ ..0x80, ref remainder @ ..] => (byte as usize, remainder),
            [lead @ 0xC2..0xE0, trail, ref remainder @ ..] => {
                ((lead as usize & 0x1F) << 6 | trail as usize & 0x3F, remainder)
            }
            _ => return None,
        };
        output.push((*BYTES.get(code_point)?)?);
        spelling = remainder;
    }
}
