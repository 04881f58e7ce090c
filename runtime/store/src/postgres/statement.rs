//! A statement with its values, which can be sent over any connection.

use std::borrow::Cow;

use tokio_postgres::types::{ToSql, Type};

/// The types that values have.
const TYPES: [Type; 9] = [
    Type::TEXT,
    Type::INT8,
    Type::UUID,
    Type::BYTEA,
    Type::BOOL,
    Type::TEXT_ARRAY,
    Type::INT8_ARRAY,
    Type::UUID_ARRAY,
    Type::BYTEA_ARRAY,
];

/// Its text is always ours, and whatever a client sent is a value.
pub(super) struct Statement<'s> {
    pub sql: Cow<'static, str>,
    pub values: Vec<Value<'s>>,
}

pub(super) type Value<'v> = Box<dyn Typed + 'v>;

/// A value that knows its type, so that its statement can be sent without being prepared.
pub(super) trait Typed: ToSql + Send + Sync {
    fn sql_type(&self) -> Type;
    fn as_sql(&self) -> &(dyn ToSql + Sync);
}

impl<T: ToSql + Send + Sync> Typed for T {
    fn sql_type(&self) -> Type {
        TYPES.into_iter().find(T::accepts).unwrap_or(Type::UNKNOWN)
    }

    fn as_sql(&self) -> &(dyn ToSql + Sync) {
        self
    }
}

/// Makes a [`Statement`] from its text and the values of `$1`, `$2` and so on.
macro_rules! sql {
    ($sql:expr $(, $value:expr)* $(,)?) => {
        $crate::postgres::statement::Statement { sql: $sql.into(), values: vec![$(Box::new($value)),*] }
    };
}
pub(super) use sql;
