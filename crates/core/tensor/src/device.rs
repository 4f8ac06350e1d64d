//! The names of devices, which every front spells alike.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use crate::{Error, Result, err};

/// A name such as `/job:worker/replica:0/task:1/device:GPU:0`. Any part may be left open.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceName {
    pub job: Option<String>,
    pub replica: Option<usize>,
    pub task: Option<usize>,
    /// In capitals, such as `GPU`.
    pub kind: Option<String>,
    pub index: Option<usize>,
}

impl DeviceName {
    /// This name, with its open parts taken from `outer`.
    fn within(self, outer: Self) -> Self {
        Self {
            job: self.job.or(outer.job),
            replica: self.replica.or(outer.replica),
            task: self.task.or(outer.task),
            kind: self.kind.or(outer.kind),
            index: self.index.or(outer.index),
        }
    }

    fn add_part(&mut self, part: &str) -> Option<()> {
        fn set<T: FromStr>(slot: &mut Option<T>, text: &str, legal: fn(u8) -> bool) -> Option<()> {
            if text != "*" {
                (slot.is_none() && !text.is_empty() && text.bytes().all(legal)).then_some(())?;
                *slot = Some(text.parse().ok()?);
            }
            Some(())
        }
        let (digit, letter) =
            (|c: u8| c.is_ascii_digit(), |c: u8| c.is_ascii_alphanumeric() || c == b'_');
        let device = match part.split_once(':') {
            Some(("job", job)) => return set(&mut self.job, job, letter),
            Some(("replica", replica)) => return set(&mut self.replica, replica, digit),
            Some(("task", task)) => return set(&mut self.task, task, digit),
            Some(("device", device)) => device,
            _ => part,
        };
        let (kind, index) = device.split_once(':').unwrap_or((device, "*"));
        let kind = kind.to_ascii_uppercase();
        // Only the common kinds may leave out `device:`, or any slip would name one.
        (device != part || matches!(&*kind, "CPU" | "GPU" | "TPU")).then_some(())?;
        set(&mut self.kind, &kind, letter)?;
        set(&mut self.index, index, digit)
    }
}

impl FromStr for DeviceName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut name = Self::default();
        match text.split('/').filter(|part| !part.is_empty()).try_for_each(|it| name.add_part(it)) {
            Some(()) => Ok(name),
            None => Err(err!(
                "'{text}' is not a device name like /cpu:1, /device:GPU:0 or /job:worker/task:1"
            )),
        }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.job.iter().try_for_each(|job| write!(f, "/job:{job}"))?;
        self.replica.iter().try_for_each(|replica| write!(f, "/replica:{replica}"))?;
        self.task.iter().try_for_each(|task| write!(f, "/task:{task}"))?;
        match (&self.kind, self.index) {
            (kind, Some(index)) => write!(f, "/device:{}:{index}", kind.as_deref().unwrap_or("*")),
            (Some(kind), None) => write!(f, "/device:{kind}:*"),
            (None, None) => Ok(()),
        }
    }
}

/// The device of a node that asks for `own` inside something on `outer`. A name keeps its spelling
/// unless it gains a part, and a malformed one is passed on for a session to refuse.
pub fn merge_devices<'a>(own: &'a str, outer: &'a str) -> Cow<'a, str> {
    if own.is_empty() || outer.is_empty() || own == outer {
        return if own.is_empty() { outer } else { own }.into();
    }
    let Ok(name) = own.parse::<DeviceName>() else { return own.into() };
    let Ok(around) = outer.parse() else { return outer.into() };
    let merged = name.clone().within(around);
    if merged == name { own.into() } else { merged.to_string().into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_read_and_a_slip_is_refused() {
        let canonical = |text: &str| text.parse::<DeviceName>().map(|name| name.to_string()).ok();
        for text in ["/gpu:1", "GPU:1", "/device:GPU:1", "device:gpu:1", "/job:*/gpu:1/"] {
            assert_eq!(canonical(text).as_deref(), Some("/device:GPU:1"), "{text}");
        }
        let full = "/job:ps/replica:0/task:2/device:XLA_CPU:*";
        assert_eq!(canonical(full).as_deref(), Some(full));
        for text in ["/gpus:0", "/gpu:x", "/gpu:-1", "/cpu:0/gpu:0", "/task:", "/job", "/cpu:0:1"] {
            assert_eq!(canonical(text), None, "{text}");
        }
    }

    #[test]
    fn a_partial_name_takes_the_rest_from_around_it() {
        assert_eq!(merge_devices("/gpu:0", "/job:a/task:1/cpu:2"), "/job:a/task:1/device:GPU:0");
        assert_eq!(merge_devices("/task:0", "/job:a/task:1"), "/job:a/task:0");
        assert_eq!(merge_devices("/gpu:0", "/cpu:1"), "/gpu:0");
    }
}
