//! Holding JSON text against a [`Shape`].

use std::borrow::Cow;

use super::table::{self, Field, Fields, Fill, MAX_SAFE_INTEGER, Shape};
use super::{Filler, coerce};
use crate::event::{Code, Limits, Violation, excerpt, legacy};
use crate::json::{self, Object};

/// The official client gives up on an event with more described members and elements than this.
const MAX_ENTRIES: usize = 1_000_000;
/// Mends that are described for one event. Further ones are still made.
const MAX_MENDS_TOLD: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// Refuse what is malformed.
    Check,
    /// Refuse what is malformed, and remove what is unknown.
    Strip,
    /// Mend spelling and fill gaps; refuse a wrong type.
    Complete,
    /// Mend whatever can be mended.
    Mend,
}

enum Walked {
    Same,
    Changed(String),
    /// A union member of an unknown kind, or a value that cannot stand without one.
    Unknown,
}

struct Misfit {
    code: Code,
    path: String,
    problem: String,
}

impl Misfit {
    fn new(problem: impl Into<String>) -> Self {
        Self { code: Code::InvalidField, path: String::new(), problem: problem.into() }
    }

    fn past_limit(problem: String) -> Self {
        Self { code: Code::LimitExceeded, ..Self::new(problem) }
    }

    fn under(mut self, step: impl std::fmt::Display) -> Self {
        self.path = format!("/{step}{}", self.path);
        self
    }
}

/// What becomes of one member.
enum Edit {
    Keep,
    Set(String),
    Remove,
    /// Its whole object is unknown material.
    Unknown,
}

pub(super) struct Walk<'w> {
    mode: Mode,
    max_id_bytes: usize,
    max_interrupts: usize,
    entries: usize,
    fill: Filler<'w>,
    pub mends: Vec<String>,
}

impl<'w> Walk<'w> {
    pub fn new(mode: Mode, limits: &Limits, fill: Filler<'w>) -> Self {
        let &Limits { max_id_bytes, max_interrupts, .. } = limits;
        Self { mode, max_id_bytes, max_interrupts, entries: 0, fill, mends: Vec::new() }
    }

    /// Walks a whole event or input, and gives its new text if it changed.
    pub fn root(
        &mut self,
        name: &str,
        object: &Object<'_>,
        fields: Fields,
    ) -> Result<Option<String>, Violation> {
        match self.record(object, fields, None) {
            Ok(Walked::Changed(json)) => Ok(Some(json)),
            Ok(Walked::Same | Walked::Unknown) => Ok(None),
            Err(Misfit { code, path, problem }) => Err(Violation::new(
                code,
                format!("{name}: {} {problem}", path.trim_start_matches('/')),
            )),
        }
    }

    fn mending(&self) -> bool {
        matches!(self.mode, Mode::Complete | Mode::Mend)
    }

    fn tell(&mut self, mend: std::fmt::Arguments<'_>) {
        if self.mends.len() < MAX_MENDS_TOLD {
            self.mends.push(mend.to_string());
        }
    }

    fn count(&mut self, entries: usize) -> Result<(), Misfit> {
        self.entries += entries;
        if self.entries > MAX_ENTRIES {
            return Err(Misfit::past_limit(format!("has more than {MAX_ENTRIES} entries")));
        }
        Ok(())
    }

    fn record(
        &mut self,
        object: &Object<'_>,
        fields: Fields,
        tag: Option<&str>,
    ) -> Result<Walked, Misfit> {
        self.count(object.len())?;
        let all = || fields.iter().copied().flatten();
        let is_known = |key: &str| {
            tag == Some(key)
                || fields.iter().any(|group| group.iter().any(|field| field.name == key))
        };
        let has_strangers =
            self.mode != Mode::Check && !object.iter().all(|(key, _)| is_known(key));
        let mut edited: Option<Object<'_>> = None;
        // A misfit does not count if a later field shows that clients remove the whole object.
        let mut misfit = None;

        for field in all() {
            let mut value = object.get(field.name);
            if value.is_none() && has_strangers && self.mending() {
                let spelled = |key: &str| {
                    [field.name]
                        .iter()
                        .chain(field.aliases)
                        .any(|name| json::spelled_alike(name, key))
                };
                if let Some((key, stray)) =
                    object.iter().find(|(key, _)| !is_known(key) && spelled(key))
                {
                    self.tell(format_args!("renamed {} to {}", excerpt(key), field.name));
                    let edited = edited.get_or_insert_with(|| object.clone());
                    edited.remove(key);
                    edited.set(field.name, stray);
                    value = Some(stray);
                }
            }
            if value.is_none() && !field.required {
                continue;
            }
            match self.member(field, value) {
                Ok(Edit::Keep) => {}
                Ok(Edit::Set(json)) => {
                    edited.get_or_insert_with(|| object.clone()).set(field.name, json)
                }
                Ok(Edit::Remove) => edited.get_or_insert_with(|| object.clone()).remove(field.name),
                // Clients only find the unknown value, and remove the object, under its right name.
                Ok(Edit::Unknown) if object.get(field.name).is_none() => {}
                Ok(Edit::Unknown) => return Ok(Walked::Unknown),
                Err(error) => misfit = misfit.or(Some(error.under(field.name))),
            }
        }
        if let Some(misfit) = misfit {
            return Err(misfit);
        }
        if has_strangers && self.mode == Mode::Strip {
            edited.get_or_insert_with(|| object.clone()).retain(is_known);
        }
        Ok(edited.map_or(Walked::Same, |object| Walked::Changed(object.to_json())))
    }

    fn member(&mut self, field: &Field, value: Option<&str>) -> Result<Edit, Misfit> {
        let name = field.name;
        let value = match value {
            Some("null") if !field.required => return self.optional_null(field),
            Some("null") if !matches!(field.shape, Shape::Any) => None,
            // Some clients send "" for an id that they have not got.
            Some("\"\"") if self.mode == Mode::Complete && matches!(field.shape, Shape::Id) => {
                value.filter(|_| field.fill.is_none())
            }
            value => value,
        };
        let Some(value) = value else {
            let filled = field.fill.filter(|_| self.mending()).and_then(|fill| match fill {
                Fill::Neutral(json) => Some(json.to_owned()),
                fill => (self.fill)(fill),
            });
            let filled = filled.ok_or_else(|| Misfit::new("is missing"))?;
            self.tell(format_args!("filled in the missing {name}"));
            return Ok(Edit::Set(filled));
        };
        match self.value_or_coerced(name, value, field.shape) {
            Ok(Walked::Same) => Ok(Edit::Keep),
            Ok(Walked::Changed(json)) => Ok(Edit::Set(json)),
            Ok(Walked::Unknown) if field.required => Ok(Edit::Unknown),
            Ok(Walked::Unknown) if self.mode == Mode::Strip => Ok(Edit::Remove),
            Ok(Walked::Unknown) => Ok(Edit::Keep),
            Err(misfit) if self.mode != Mode::Mend || misfit.code == Code::LimitExceeded => {
                Err(misfit)
            }
            Err(misfit) if field.required || field.essential => Err(misfit),
            Err(Misfit { path, problem, .. }) => {
                self.tell(format_args!("left out {name}, since {name}{path} {problem}"));
                Ok(Edit::Remove)
            }
        }
    }

    fn optional_null(&mut self, field: &Field) -> Result<Edit, Misfit> {
        match self.mode {
            Mode::Check if field.nullable => Ok(Edit::Keep),
            Mode::Strip if field.nullable => Ok(Edit::Remove),
            Mode::Check | Mode::Strip => Err(Misfit::new("is null, and must be left out instead")),
            Mode::Complete | Mode::Mend => {
                self.tell(format_args!("left out {}, which was null", field.name));
                Ok(Edit::Remove)
            }
        }
    }

    fn value_or_coerced(
        &mut self,
        name: &str,
        value: &str,
        shape: Shape,
    ) -> Result<Walked, Misfit> {
        let may_coerce = self.mode == Mode::Mend
            || (self.mode == Mode::Complete && matches!(shape, Shape::JsonText | Shape::Word(_)));
        let told = self.mends.len();
        let misfit = match self.value(value, shape) {
            Err(misfit) if may_coerce && misfit.code == Code::InvalidField => misfit,
            walked => return walked,
        };
        self.mends.truncate(told);
        let Some(coerced) = coerce::to_shape(value, shape) else { return Err(misfit) };
        self.tell(format_args!("converted {name}, since {name}{} {}", misfit.path, misfit.problem));
        match self.value(&coerced, shape) {
            Ok(Walked::Same) => Ok(Walked::Changed(coerced)),
            Ok(Walked::Changed(json)) => Ok(Walked::Changed(json)),
            Ok(Walked::Unknown) | Err(_) => Err(misfit),
        }
    }

    fn value(&mut self, json: &str, shape: Shape) -> Result<Walked, Misfit> {
        let fits = |fits: bool, wanted: &str| match fits {
            true => Ok(Walked::Same),
            false => Err(Misfit::new(format!("must be {wanted}"))),
        };
        let is_text = json.starts_with('"');
        let object = || Object::parse(json).map_err(|_| Misfit::new("must be an object"));
        match shape {
            Shape::Any => Ok(Walked::Same),
            Shape::Id if json.len() > self.max_id_bytes && self.is_overlong(json) => {
                Err(Misfit::past_limit(format!(
                    "is longer than the limit of {} bytes",
                    self.max_id_bytes
                )))
            }
            Shape::Text | Shape::Id | Shape::JsonText => fits(is_text, "a string"),
            Shape::Word(words) => match json::unquote(json) {
                Some(word) if words.contains(&&*word) => Ok(Walked::Same),
                _ => fits(false, &format!("\"{}\"", words.join("\" or \""))),
            },
            Shape::Pointer => {
                fits(json::unquote(json).is_some_and(|path| is_pointer(&path)), "a JSON pointer")
            }
            Shape::Bool => fits(json == "true" || json == "false", "true or false"),
            Shape::Int(min) => match json.parse::<f64>() {
                Ok(number)
                    if number.fract() == 0.0 && (min..=MAX_SAFE_INTEGER).contains(&number) =>
                {
                    // JavaScript reads 1.0 and 1e3 as integers; Rust's typed fields need them plain.
                    let plain =
                        self.mode != Mode::Strip || json.bytes().all(|byte| byte.is_ascii_digit());
                    Ok(if plain {
                        Walked::Same
                    } else {
                        Walked::Changed((number as i64).to_string())
                    })
                }
                _ => fits(false, if min < 0.0 { "an integer" } else { "an integer from 0" }),
            },
            Shape::Map => fits(json.starts_with('{'), "an object"),
            Shape::MessageContent | Shape::ResultContent if !json.starts_with('[') => {
                fits(is_text, "a string or a list of parts")
            }
            Shape::MessageContent => match legacy::upgrade_parts(json) {
                None => self.list(json, table::MESSAGE_PART, 0),
                Some(upgraded) => Ok(match self.list(&upgraded, table::MESSAGE_PART, 0)? {
                    Walked::Changed(json) => Walked::Changed(json),
                    _ => Walked::Changed(upgraded),
                }),
            },
            Shape::ResultContent => self.list(json, table::RESULT_PART, 0),
            Shape::List(element) => self.list(json, *element, 0),
            Shape::PerInterrupt(min_len, element) => {
                let max_len = self.max_interrupts;
                if json::elements(json).is_some_and(|elements| elements.len() > max_len) {
                    return Err(Misfit::past_limit(format!("has more than {max_len} entries")));
                }
                self.list(json, *element, min_len)
            }
            Shape::Record(fields) => self.record(&object()?, fields, None),
            Shape::Union(tag, members) => self.union(object()?, tag, members),
        }
    }

    fn is_overlong(&self, id: &str) -> bool {
        json::unquote(id).is_some_and(|id| id.len() > self.max_id_bytes)
    }

    fn list(&mut self, json: &str, shape: Shape, min_len: usize) -> Result<Walked, Misfit> {
        let elements = json::elements(json).ok_or_else(|| Misfit::new("must be a list"))?;
        self.count(elements.len())?;
        if elements.len() < min_len {
            return Err(Misfit::new("must not be empty"));
        }
        let mut kept: Vec<Cow<'_, str>> = Vec::with_capacity(elements.len());
        let mut changed = false;
        for (index, element) in elements.into_iter().enumerate() {
            match self.value(element, shape).map_err(|misfit| misfit.under(index))? {
                Walked::Unknown if self.mode == Mode::Strip => changed = true,
                Walked::Same | Walked::Unknown => kept.push(element.into()),
                Walked::Changed(json) => {
                    kept.push(json.into());
                    changed = true;
                }
            }
        }
        Ok(if changed { Walked::Changed(json::array(kept)) } else { Walked::Same })
    }

    fn union(
        &mut self,
        object: Object<'_>,
        tag: &'static str,
        members: &[(&'static str, Fields)],
    ) -> Result<Walked, Misfit> {
        let word = object.text(tag).ok_or_else(|| Misfit::new("must be a string").under(tag))?;
        if let Some((_, fields)) = members.iter().find(|(name, _)| *name == word) {
            return self.record(&object, fields, Some(tag));
        }
        let alike = members.iter().find(|(name, _)| self.mending() && coerce::means(&word, name));
        let Some((name, fields)) = alike else { return Ok(Walked::Unknown) };
        let respelled = object.clone().with_text(tag, name);
        let walked = match self.record(&respelled, fields, Some(tag)) {
            Ok(Walked::Same) => respelled.to_json(),
            Ok(Walked::Changed(json)) => json,
            // As it was spelled, clients remove it and carry on.
            Ok(Walked::Unknown) | Err(_) => return Ok(Walked::Unknown),
        };
        self.tell(format_args!("respelled the {tag} {}", excerpt(&word)));
        Ok(Walked::Changed(walked))
    }
}

fn is_pointer(path: &str) -> bool {
    json_patch::jsonptr::Pointer::parse(path).is_ok()
}
