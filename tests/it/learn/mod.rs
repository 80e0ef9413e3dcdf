//! From a failure to a rule: the table of errors, recordings, `abide learn`, and presets from files.

mod preset_files;
mod rules;

/// The same text as editors, browsers and shells save it.
fn as_saved(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        windows.clone().into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!("\n\n{}\n\n", text.trim_end()).into(),
    ]
}
