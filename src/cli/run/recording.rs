//! `--record`.

use std::path::Path;
use std::sync::Arc;

use crate::cli::error::{Error, Result};
use crate::cli::output::count;
use crate::store::recording::{self, RecordingFile};
use crate::telemetry::{Recorder, Subscriber};

pub struct Recording {
    name: String,
    recorder: Arc<Recorder>,
}

impl Recording {
    /// Fails now, before the command runs, if the file cannot be added to.
    pub fn start(path: &Path, data_dir: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let key = recording::key(data_dir).map_err(|error| {
            Error::Usage(format!(
                "--record cannot keep its key in {}: {error}; set XDG_STATE_HOME or data_dir to a folder that can be written",
                data_dir.display()
            ))
        })?;
        let file =
            RecordingFile::open(path).map_err(|error| Error::Usage(format!("{name} {error}")))?;
        let append = move |entries: &[String]| file.add(entries).map_err(|error| error.to_string());
        let recorder = Recorder::start(Box::new(append), key)?;
        Ok(Self { name, recorder })
    }

    pub fn subscriber(&self) -> Arc<dyn Subscriber> {
        self.recorder.clone()
    }

    /// Writes what is left. An error says what is missing from the file.
    pub async fn finish(&self) -> std::result::Result<(), String> {
        let losses = self.recorder.finish().await;
        let verb = match losses.count {
            0 => return Ok(()),
            1 => "was",
            _ => "were",
        };
        let calls = count(losses.count, "call");
        Err(format!(
            "{calls} {verb} not recorded: {} {}",
            self.name, losses.cause
        ))
    }
}
