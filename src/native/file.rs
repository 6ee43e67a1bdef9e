//! Reads ranges of a local file.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

use super::tensor::allocate_zeroed;
use crate::source::{Parser, check_file_size, run_parser};
use crate::{Error, Result, Status, ensure};

/// An open file. It keeps reading the original if the path is replaced, and detects a write to the file itself.
pub struct LocalFile {
    file: File,
    metadata: Metadata,
}

fn convert_io_error(cause: io::Error) -> Error {
    let status = match cause.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => Status::NotFound,
        ErrorKind::PermissionDenied => Status::PermissionDenied,
        _ => Status::Unavailable,
    };
    Error::new(status, cause.to_string())
}

impl LocalFile {
    pub fn open(path: &Path) -> Result<Self> {
        // Opening a pipe would block, so the type is checked first.
        ensure!(
            path.metadata().map_err(convert_io_error)?.is_file(),
            InvalidArgument,
            "the path is not a regular file"
        );
        let file = File::open(path).map_err(convert_io_error)?;
        Ok(Self { metadata: file.metadata().map_err(convert_io_error)?, file })
    }

    /// Runs `parser` to completion over this file.
    pub fn parse<P: Parser>(&mut self, mut parser: P) -> Result<P::Output> {
        parser.input().set_size(self.metadata.len());
        run_parser(&mut parser, self.metadata.len(), |range| self.read(range.offset, range.length))
    }

    /// Reads exactly `length` bytes from `offset`.
    pub fn read(&mut self, offset: u64, length: u64) -> Result<Vec<u8>> {
        check_file_size(offset.saturating_add(length), self.metadata.len())?;
        let mut bytes = allocate_zeroed(length)?;
        let result = self.file.seek(SeekFrom::Start(offset)).and_then(|_| self.file.read_exact(&mut bytes));
        let get_version = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        let is_unchanged = get_version(&self.file.metadata().map_err(convert_io_error)?) == get_version(&self.metadata);
        ensure!(is_unchanged, FileChanged, "the file changed after it was opened. Open it again");
        result.map_err(convert_io_error).map(|()| bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_write_of_the_same_size_is_detected() {
        let path = std::env::temp_dir().join(format!("tensorspan-local-file-{}", std::process::id()));
        std::fs::write(&path, b"old").unwrap();
        File::options().write(true).open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let mut file = LocalFile::open(&path).unwrap();
        assert_eq!(file.read(1, 2).unwrap(), b"ld");
        std::fs::write(&path, b"new").unwrap();
        let result = file.read(0, 1);
        std::fs::remove_file(&path).unwrap();
        assert_eq!(result.unwrap_err().code, crate::ErrorCode::FileChanged);
    }
}
