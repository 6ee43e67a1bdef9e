//! The file names of a split model, such as `model-00001-of-00003.gguf`.

use crate::source::Limits;
use crate::{Result, ensure, error};

/// Returns the names of all `part_count` parts, given the `file_name` of the part with the zero-based `part_index`.
pub fn list_part_names(file_name: &str, part_index: u32, part_count: u32, max_files: u64) -> Result<Vec<String>> {
    Limits::check(part_count.into(), "parts", max_files, "files")?;
    ensure!(
        part_index < part_count,
        CorruptFile,
        "expected split.no below split.count ({part_count}), got {part_index}"
    );
    let format_suffix = |index: u32| format!("-{:05}-of-{part_count:05}", index + 1);
    let suffix = format_suffix(part_index);
    let (stem, extension) = file_name.rsplit_once(&suffix).ok_or_else(|| {
        let advice = "Open it together with the other parts, under its original name";
        error!(
            MissingSibling,
            "the file is part {} of {part_count}. {advice}, which ends in {suffix}.gguf",
            part_index + 1
        )
    })?;
    Ok((0..part_count).map(|index| format!("{stem}{}{extension}", format_suffix(index))).collect())
}
