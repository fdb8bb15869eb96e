//! Takes typed values out of a TOML table, with errors that name the setting and the fix.

use crate::{Error, error::Result};
use std::{path::PathBuf, time::Duration};
use toml::{Table, Value};

/// A value of the file, with the name of its setting.
pub(super) struct Item {
    pub setting: String,
    pub value: Value,
}

/// A table whose keys are taken one by one. Any that are left over are errors.
pub(super) struct Section {
    prefix: String,
    table: Table,
    known: Vec<&'static str>,
}

/// What a single value can be read as.
pub(super) trait Scalar: Sized {
    const EXPECTED: &str;
    const IS_TEXT: bool = false;
    fn parse(text: &str) -> Option<Self>;
}

macro_rules! scalars {
    ($($type:ty => $expected:literal),*; is_text: $is_text:literal) => {$(
        impl Scalar for $type {
            const EXPECTED: &str = $expected;
            const IS_TEXT: bool = $is_text;
            fn parse(text: &str) -> Option<Self> {
                text.parse().ok()
            }
        }
    )*};
}
scalars! { String => "a text in quotes", PathBuf => "a path in quotes"; is_text: true }
scalars! {
    bool => "true or false", f64 => "a number such as 0.25", usize => "a whole number such as 16",
    u32 => "a whole number such as 5", u16 => "a status or an exit code such as 409"; is_text: false
}

impl Scalar for Duration {
    const EXPECTED: &str = "a time with its unit, such as \"500ms\", \"30s\", \"5m\", \"12h\" or \"3d\"";
    fn parse(text: &str) -> Option<Self> {
        // humantime takes "5M" for five months, where minutes are more likely meant. It can panic on a
        // sum of 2^64 seconds, which takes more digits than these.
        let is_plain = !text.contains('M') && text.bytes().filter(u8::is_ascii_digit).count() <= 16;
        humantime::parse_duration(is_plain.then_some(text)?).ok()
    }
}

/// Jobs in a period.
impl Scalar for (u32, Duration) {
    const EXPECTED: &str = "jobs in a period, such as \"50/s\", \"600/m\" or \"5/10s\"";
    fn parse(text: &str) -> Option<Self> {
        let (jobs, period) = text.split_once('/')?;
        let period = Duration::parse(period.trim()).or_else(|| Duration::parse(&format!("1{}", period.trim())))?;
        Some((jobs.trim().parse().ok()?, period))
    }
}

impl Item {
    pub fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::in_setting(&self.setting, problem)
    }

    /// Any value may be given as text, so that it can come from the environment.
    pub fn scalar<T: Scalar>(self) -> Result<T> {
        let text = match &self.value {
            Value::String(text) => Some(expand(text).map_err(|problem| self.error(problem))?),
            Value::Integer(number) => Some(number.to_string()),
            // As text, 1.10 would turn into "1.1", and false into a name.
            Value::Float(number) if !T::IS_TEXT => Some(number.to_string()),
            Value::Boolean(flag) if !T::IS_TEXT => Some(flag.to_string()),
            _ => None,
        };
        text.and_then(|text| T::parse(&text)).ok_or_else(|| self.error(format_args!("expected {}", T::EXPECTED)))
    }

    /// The items of an array. Any other value is a list of one.
    pub fn list(self) -> Vec<Self> {
        match self.value {
            Value::Array(values) => {
                values.into_iter().map(|value| Self { setting: self.setting.clone(), value }).collect()
            }
            _ => vec![self],
        }
    }

    pub fn scalars<T: Scalar>(self) -> Result<Vec<T>> {
        self.list().into_iter().map(Self::scalar).collect()
    }

    /// `example` shows the form, for the error.
    pub fn section(self, example: &str) -> Result<Section> {
        match self.value {
            Value::Table(table) => Ok(Section { prefix: format!("{}.", self.setting), table, known: Vec::new() }),
            _ => Err(self.error(format_args!("expected a table, such as {example}"))),
        }
    }
}

impl Section {
    pub fn root(table: Table) -> Self {
        Self { prefix: String::new(), table, known: Vec::new() }
    }

    pub fn item(&mut self, key: &'static str) -> Option<Item> {
        self.known.push(key);
        Some(Item { setting: format!("{}{key}", self.prefix), value: self.table.remove(key)? })
    }

    pub fn get<T: Scalar>(&mut self, key: &'static str) -> Result<Option<T>> {
        self.item(key).map(Item::scalar).transpose()
    }

    /// Calls the builder's method for this key, if the key is there.
    pub fn apply<B, T: Scalar>(&mut self, key: &'static str, builder: B, set: impl FnOnce(B, T) -> B) -> Result<B> {
        Ok(match self.get(key)? {
            Some(value) => set(builder, value),
            None => builder,
        })
    }

    /// Unwraps a value that must be given. Call it after [`finish`](Self::finish), so that a misspelt key is named as such.
    pub fn required<T>(&self, key: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| Error::in_setting(format_args!("{}{key}", self.prefix), "this setting is missing; add it"))
    }

    /// Every entry, for a table whose keys are names.
    pub fn entries(self) -> impl Iterator<Item = (String, Item)> {
        self.table
            .into_iter()
            .map(move |(key, value)| (key.clone(), Item { setting: format!("{}{key}", self.prefix), value }))
    }

    pub fn finish(&self) -> Result<()> {
        let Some((key, value)) = self.table.iter().next() else { return Ok(()) };
        let likeness = |known: &&&str| (strsim::jaro_winkler(&key.to_lowercase(), known) * 100.0) as u8;
        let fix = match self.known.iter().max_by_key(likeness).filter(|known| likeness(known) >= 80) {
            Some(known) => format!("did you mean {known}?"),
            None if value.is_table() && self.prefix.starts_with("queues.") => {
                "a queue's name that has a dot goes in quotes: [queues.\"a.b\"]".to_owned()
            }
            None => format!("the settings here are {}", self.known.join(", ")),
        };
        Err(Error::in_setting(format_args!("{}{key}", self.prefix), format_args!("unknown setting; {fix}")))
    }
}

/// Puts the environment's value for each `${NAME}`. A bare `$` stays, for passwords and commands, and `$${` gives `${`.
fn expand(text: &str) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let is_name = |(name, _): &(&str, &str)| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let (name, after) =
            after.split_once('}').filter(is_name).ok_or("expected ${NAME}; write $${ for a plain ${")?;
        expanded.push_str(&std::env::var(name).map_err(|_| format!("the environment variable {name} is not set"))?);
        rest = after;
    }
    Ok(expanded + rest)
}
