//! The vocabulary in which `table` describes a field.

/// What a value must look like.
#[derive(Debug, Clone, Copy)]
pub(super) enum Shape {
    Any,
    Text,
    /// A string whose length is limited.
    Id,
    /// A string that holds JSON, which producers often forget to encode.
    JsonText,
    /// One of these strings.
    Word(&'static [&'static str]),
    /// A JSON Pointer.
    Pointer,
    Bool,
    /// An integer that JavaScript can hold exactly, and that is at least this minimum.
    Int(f64),
    /// An object with free keys.
    Map,
    /// Text or parts, in a message. 0.x binary parts are upgraded here.
    MessageContent,
    /// Text or parts, in a tool's result.
    ResultContent,
    List(&'static Shape),
    /// A list with an entry for each interrupt, so `max_interrupts` limits its length. The number
    /// is its least length.
    PerInterrupt(usize, &'static Shape),
    /// An object with these fields.
    Record(Fields),
    /// One of several records, told apart by the named field. Clients remove a record of an unknown
    /// kind and carry on.
    Union(&'static str, &'static [(&'static str, Fields)]),
}

/// Groups of fields that together make up one object.
pub(super) type Fields = &'static [&'static [Field]];

/// Where the value of a missing field can come from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fill {
    /// A fixed JSON value that adds no meaning, such as an empty string.
    Neutral(&'static str),
    ThreadId,
    RunId,
    FreshId,
    /// The one open item of the kind that the event acts on.
    OpenItem,
    /// The one call that has no result yet.
    UnansweredCall,
    /// The type of the activity that the event names.
    ActivityType,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Field {
    pub name: &'static str,
    pub shape: Shape,
    pub required: bool,
    /// The official client reads `null` here as absent.
    pub nullable: bool,
    /// The field is optional, but dropping a malformed value would lose content or change the
    /// outcome.
    pub essential: bool,
    pub fill: Option<Fill>,
    /// Other names under which producers send the field.
    pub aliases: &'static [&'static str],
}

pub(super) const fn optional(name: &'static str, shape: Shape) -> Field {
    Field {
        name,
        shape,
        required: false,
        nullable: false,
        essential: false,
        fill: None,
        aliases: &[],
    }
}

pub(super) const fn required(name: &'static str, shape: Shape) -> Field {
    Field { required: true, ..optional(name, shape) }
}

impl Field {
    pub const fn nullable(self) -> Self {
        Self { nullable: true, ..self }
    }

    pub const fn essential(self) -> Self {
        Self { essential: true, ..self }
    }

    /// Says what to fill in when the field is missing.
    pub const fn or(self, fill: Fill) -> Self {
        Self { fill: Some(fill), ..self }
    }

    pub const fn aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }
}
