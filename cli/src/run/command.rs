//! A command as a handler. It gets the body on standard input, and no shell is involved.

use super::{Job, facts};
use std::{
    io::ErrorKind,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};
use warrener::{Classify, Failure};

/// From sysexits.h.
const EX_UNAVAILABLE: i32 = 69;
const EX_TEMPFAIL: i32 = 75;

/// How much of the end of standard error is kept.
const EVIDENCE_BYTES: usize = 1500;

/// A process that the command left behind may keep standard error open.
const DRAIN_DEADLINE: Duration = Duration::from_millis(100);

pub struct Program {
    path: std::path::PathBuf,
    arguments: Vec<String>,
    retry_on: Vec<u16>,
}

impl Program {
    pub fn new(words: Vec<String>, retry_on: Vec<u16>) -> Result<Self, String> {
        let (name, arguments) = words.split_first().ok_or("expected a program")?;
        let path = which::which(name).map_err(|_| {
            // Arguments that were run into the name may hold a token.
            let name = name.split_once(char::is_whitespace).map_or(name.clone(), |(first, _)| format!("{first} …"));
            format!("there is no program {name:?} to run; give each argument as a word of its own, and check PATH")
        })?;
        Ok(Self { path, arguments: arguments.to_vec(), retry_on })
    }

    pub async fn run(self: Arc<Self>, job: Job) -> Result<(), Failure> {
        let mut group = self.spawn(&job)?;
        let (mut stdin, mut stderr) = group.0.stdin.take().zip(group.0.stderr.take()).retryable()?;
        let mut evidence = Vec::new();
        let status = {
            // A command need not read its input, so a failed write is no failure.
            let feed = async move { _ = stdin.write_all(&job).await };
            let collect = async {
                while stderr.read_buf(&mut evidence).await.is_ok_and(|read| read > 0) {
                    evidence.drain(..evidence.len().saturating_sub(EVIDENCE_BYTES));
                    evidence.reserve(8192);
                }
            };
            let mut pipes = std::pin::pin!(async { tokio::join!(feed, collect) });
            tokio::select! {
                _ = &mut pipes => group.0.wait().await,
                status = group.0.wait() => {
                    _ = tokio::time::timeout(DRAIN_DEADLINE, pipes).await;
                    status
                }
            }
        };
        self.judge(status.retryable()?, String::from_utf8_lossy(&evidence).trim())
    }

    fn spawn(&self, job: &Job) -> Result<Group, Failure> {
        let mut command = Command::new(&self.path);
        command.args(&self.arguments).stdin(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        for (_, variable, value) in facts(job) {
            match value {
                Some(value) => command.env(variable, value.replace('\0', "\u{fffd}")),
                None => command.env_remove(variable),
            };
        }
        // Its own group, so that a timeout can end all that it started, and Ctrl-C leaves it its grace.
        #[cfg(unix)]
        command.process_group(0);
        command.spawn().map(Group).map_err(|error| {
            let cause = format!("{} did not start: {error}", self.path.display());
            if error.kind() == ErrorKind::ArgumentListTooLong {
                Failure::permanent(cause)
            } else {
                Failure::unavailable(cause)
            }
        })
    }

    fn judge(&self, status: ExitStatus, stderr: &str) -> Result<(), Failure> {
        let cause = stderr.lines().last().map_or_else(|| status.to_string(), |last| format!("{status}: {last}"));
        let failure = match status.code() {
            Some(0) => return Ok(()),
            None | Some(EX_TEMPFAIL) => Failure::retryable(cause),
            Some(code) if self.retry_on.iter().any(|&listed| i32::from(listed) == code) => Failure::retryable(cause),
            Some(EX_UNAVAILABLE) => Failure::unavailable(cause),
            Some(_) => Failure::permanent(cause),
        };
        Err(if stderr.contains('\n') { failure.detail(stderr) } else { failure })
    }
}

/// A command that, if it is dropped while it runs, is ended with its whole process group.
struct Group(Child);

#[cfg(unix)]
impl Drop for Group {
    fn drop(&mut self) {
        use nix::{
            sys::signal::{Signal, killpg},
            unistd::Pid,
        };
        // There is no id once the child has been waited for, so this cannot reach another's process.
        if let Some(id) = self.0.id().and_then(|id| i32::try_from(id).ok()) {
            _ = killpg(Pid::from_raw(id), Signal::SIGKILL);
        }
    }
}
