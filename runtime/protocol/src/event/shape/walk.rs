//! Comparing a JSON value with a [`Shape`], and editing it where the [`Mode`] allows.

use std::borrow::Cow;

use super::rules::{Field, Fields, Fill, Shape};
use super::table::{self, MAX_SAFE_INTEGER};
use super::{Filler, coerce};
use crate::event::{Code, Limits, Violation, excerpt, legacy};
use crate::json::{self, Object};

/// The official client gives up on an event with more described members and elements than this.
const MAX_ENTRIES: usize = 1_000_000;
/// How many repairs of one event are described. Further ones are still made.
const MAX_DESCRIBED_REPAIRS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// Refuse what is malformed.
    Check,
    /// Refuse what is malformed, and remove what is unknown.
    Strip,
    /// Repair spelling and fill in missing fields, but refuse a wrong type.
    Complete,
    /// Repair whatever can be repaired.
    Repair,
}

/// What became of one value.
enum Walked<T = String> {
    Same,
    Changed(T),
    /// A union member of an unknown kind, or a value that cannot stand without one.
    Unknown,
}

/// What is wrong with a value, and where in the event that value is.
struct FieldError {
    code: Code,
    path: String,
    problem: String,
}

impl FieldError {
    fn new(problem: impl Into<String>) -> Self {
        Self { code: Code::InvalidField, path: String::new(), problem: problem.into() }
    }

    fn past_limit(problem: String) -> Self {
        Self { code: Code::LimitExceeded, ..Self::new(problem) }
    }

    /// Puts the parent's key or index in front of the path.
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
    /// Clients do not know the member's value, so they remove the whole object.
    Unknown,
}

pub(super) struct Walk<'w> {
    mode: Mode,
    max_id_bytes: usize,
    max_interrupts: usize,
    max_members: usize,
    entries: usize,
    fill: Filler<'w>,
    pub repairs: Vec<String>,
}

impl<'w> Walk<'w> {
    pub fn new(mode: Mode, limits: &Limits, fill: Filler<'w>) -> Self {
        let &Limits { max_id_bytes, max_interrupts, .. } = limits;
        let max_members =
            if mode == Mode::Complete { limits.max_input_members } else { MAX_ENTRIES };
        let repairs = Vec::new();
        Self { mode, max_id_bytes, max_interrupts, max_members, entries: 0, fill, repairs }
    }

    /// Walks a whole event or input, and returns its new members if it changed.
    pub fn root<'o>(
        &mut self,
        name: &str,
        object: &'o Object<'o>,
        fields: Fields,
    ) -> Result<Option<Object<'o>>, Violation> {
        match self.members(object, fields, None) {
            Ok(Walked::Changed(edited)) => Ok(Some(edited)),
            Ok(Walked::Same | Walked::Unknown) => Ok(None),
            Err(FieldError { code, path, problem }) => Err(Violation::new(
                code,
                format!("{name}: {} {problem}", path.trim_start_matches('/')),
            )),
        }
    }

    fn is_repairing(&self) -> bool {
        matches!(self.mode, Mode::Complete | Mode::Repair)
    }

    fn describe(&mut self, repair: std::fmt::Arguments<'_>) {
        if self.repairs.len() < MAX_DESCRIBED_REPAIRS {
            self.repairs.push(repair.to_string());
        }
    }

    fn count(&mut self, entries: usize) -> Result<(), FieldError> {
        self.entries += entries;
        if self.entries > MAX_ENTRIES {
            return Err(FieldError::past_limit(format!("has more than {MAX_ENTRIES} entries")));
        }
        Ok(())
    }

    fn check_members(&self, object: &Object<'_>) -> Result<(), FieldError> {
        if object.len() > self.max_members {
            let problem = format!("has more than {} members", self.max_members);
            return Err(FieldError::past_limit(problem));
        }
        Ok(())
    }

    fn record(
        &mut self,
        object: &Object<'_>,
        fields: Fields,
        tag: Option<&str>,
    ) -> Result<Walked, FieldError> {
        Ok(match self.members(object, fields, tag)? {
            Walked::Same => Walked::Same,
            Walked::Changed(edited) => Walked::Changed(edited.to_json()),
            Walked::Unknown => Walked::Unknown,
        })
    }

    fn members<'o>(
        &mut self,
        object: &'o Object<'o>,
        fields: Fields,
        tag: Option<&str>,
    ) -> Result<Walked<Object<'o>>, FieldError> {
        self.check_members(object)?;
        self.count(object.len())?;
        let all = || fields.iter().copied().flatten();
        let is_known = |key: &str| {
            tag == Some(key)
                || fields.iter().any(|group| group.iter().any(|field| field.name == key))
        };
        let has_unknown_fields =
            self.mode != Mode::Check && !object.iter().all(|(key, _)| is_known(key));
        let mut edited: Option<Object<'_>> = None;
        // An error is not returned at once, since a later field may show that clients remove the
        // whole object.
        let mut first_error = None;

        for field in all() {
            let mut value = object.get(field.name);
            if value.is_none() && has_unknown_fields && self.is_repairing() {
                let spelled = |key: &str| {
                    [field.name]
                        .iter()
                        .chain(field.aliases)
                        .any(|name| json::spelled_alike(name, key))
                };
                if let Some((key, misspelled)) =
                    object.iter().find(|(key, _)| !is_known(key) && spelled(key))
                {
                    self.describe(format_args!("renamed {} to {}", excerpt(key), field.name));
                    let edited = edited.get_or_insert_with(|| object.clone());
                    edited.remove(key);
                    edited.set(field.name, misspelled);
                    value = Some(misspelled);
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
                // Clients remove the object only if the unknown value came under its right name.
                Ok(Edit::Unknown) if object.get(field.name).is_none() => {}
                Ok(Edit::Unknown) => return Ok(Walked::Unknown),
                Err(error) => first_error = first_error.or(Some(error.under(field.name))),
            }
        }
        if let Some(error) = first_error {
            return Err(error);
        }
        if has_unknown_fields && self.mode == Mode::Strip {
            edited.get_or_insert_with(|| object.clone()).retain(is_known);
        }
        Ok(edited.map_or(Walked::Same, Walked::Changed))
    }

    fn member(&mut self, field: &Field, value: Option<&str>) -> Result<Edit, FieldError> {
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
            let filled = field.fill.filter(|_| self.is_repairing()).and_then(|fill| match fill {
                Fill::Neutral(json) => Some(json.to_owned()),
                fill => (self.fill)(fill),
            });
            let filled = filled.ok_or_else(|| FieldError::new("is missing"))?;
            self.describe(format_args!("filled in the missing {name}"));
            return Ok(Edit::Set(filled));
        };
        match self.value_or_coerced(name, value, field.shape) {
            Ok(Walked::Same) => Ok(Edit::Keep),
            Ok(Walked::Changed(json)) => Ok(Edit::Set(json)),
            Ok(Walked::Unknown) if field.required => Ok(Edit::Unknown),
            Ok(Walked::Unknown) if self.mode == Mode::Strip => Ok(Edit::Remove),
            Ok(Walked::Unknown) => Ok(Edit::Keep),
            Err(error) if self.mode != Mode::Repair || error.code == Code::LimitExceeded => {
                Err(error)
            }
            Err(error) if field.required || field.essential => Err(error),
            Err(FieldError { path, problem, .. }) => {
                self.describe(format_args!("left out {name}, since {name}{path} {problem}"));
                Ok(Edit::Remove)
            }
        }
    }

    fn optional_null(&mut self, field: &Field) -> Result<Edit, FieldError> {
        match self.mode {
            Mode::Check if field.nullable => Ok(Edit::Keep),
            Mode::Strip if field.nullable => Ok(Edit::Remove),
            Mode::Check | Mode::Strip => {
                Err(FieldError::new("is null, and must be left out instead"))
            }
            Mode::Complete | Mode::Repair => {
                self.describe(format_args!("left out {}, which was null", field.name));
                Ok(Edit::Remove)
            }
        }
    }

    fn value_or_coerced(
        &mut self,
        name: &str,
        value: &str,
        shape: Shape,
    ) -> Result<Walked, FieldError> {
        let may_coerce = self.mode == Mode::Repair
            || (self.mode == Mode::Complete && matches!(shape, Shape::JsonText | Shape::Word(_)));
        let described = self.repairs.len();
        let error = match self.value(value, shape) {
            Err(error) if may_coerce && error.code == Code::InvalidField => error,
            walked => return walked,
        };
        self.repairs.truncate(described);
        let Some(coerced) = coerce::to_shape(value, shape) else { return Err(error) };
        self.describe(format_args!(
            "converted {name}, since {name}{} {}",
            error.path, error.problem
        ));
        match self.value(&coerced, shape) {
            Ok(Walked::Same) => Ok(Walked::Changed(coerced)),
            Ok(Walked::Changed(json)) => Ok(Walked::Changed(json)),
            Ok(Walked::Unknown) | Err(_) => Err(error),
        }
    }

    fn value(&mut self, json: &str, shape: Shape) -> Result<Walked, FieldError> {
        let fits = |fits: bool, wanted: &str| {
            if fits { Ok(Walked::Same) } else { Err(FieldError::new(format!("must be {wanted}"))) }
        };
        let is_text = json.starts_with('"');
        let max_members = self.max_members;
        let object = || {
            Object::parse_up_to(json, max_members).map_err(|_| FieldError::new("must be an object"))
        };
        match shape {
            Shape::Any => Ok(Walked::Same),
            Shape::Id if json.len() > self.max_id_bytes && self.is_overlong(json) => {
                Err(FieldError::past_limit(format!(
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
                    // JavaScript reads 1.0 and 1e3 as integers; Rust's typed fields need them
                    // plain.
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
                if json::count_elements(json).is_some_and(|len| len > max_len) {
                    return Err(FieldError::past_limit(format!("has more than {max_len} entries")));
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

    fn list(&mut self, json: &str, shape: Shape, min_len: usize) -> Result<Walked, FieldError> {
        // Millions of short elements are refused before anything is kept for each.
        if json.len() > 2 * MAX_ENTRIES
            && let Some(len) = json::count_elements(json).filter(|&len| len > MAX_ENTRIES)
        {
            self.count(len)?;
        }
        let elements = json::elements(json).ok_or_else(|| FieldError::new("must be a list"))?;
        self.count(elements.len())?;
        if elements.len() < min_len {
            return Err(FieldError::new("must not be empty"));
        }
        let mut kept: Vec<Cow<'_, str>> = Vec::with_capacity(elements.len());
        let mut changed = false;
        for (index, element) in elements.into_iter().enumerate() {
            match self.value(element, shape).map_err(|error| error.under(index))? {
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
    ) -> Result<Walked, FieldError> {
        self.check_members(&object)?;
        let word =
            object.text(tag).ok_or_else(|| FieldError::new("must be a string").under(tag))?;
        if let Some((_, fields)) = members.iter().find(|(name, _)| *name == word) {
            return self.record(&object, fields, Some(tag));
        }
        let alike =
            members.iter().find(|(name, _)| self.is_repairing() && coerce::means(&word, name));
        let Some((name, fields)) = alike else { return Ok(Walked::Unknown) };
        let respelled = object.clone().with_text(tag, name);
        let walked = match self.record(&respelled, fields, Some(tag)) {
            Ok(Walked::Same) => respelled.to_json(),
            Ok(Walked::Changed(json)) => json,
            // With the original spelling, clients remove the object and carry on, which is no
            // error.
            Ok(Walked::Unknown) | Err(_) => return Ok(Walked::Unknown),
        };
        self.describe(format_args!("respelled the {tag} {}", excerpt(&word)));
        Ok(Walked::Changed(walked))
    }
}

fn is_pointer(path: &str) -> bool {
    json_patch::jsonptr::Pointer::parse(path).is_ok()
}
