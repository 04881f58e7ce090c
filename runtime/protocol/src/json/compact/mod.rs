//! A JSON value that can be edited in place, and takes little more memory than its text.
//!
//! A `serde_json::Value` takes 72 bytes for each element, which is 36 times the text of a list of
//! digits. A [`Node`] is canonical text until something looks inside it. It is then *opened*: each
//! large array or object in it becomes a [`Container`], whose small members are still text. So an
//! edit costs the length of its path and of a few neighbours, however large the whole value is.
//!
//! | File | Job |
//! | --- | --- |
//! | `node` | [`Node`], which is one value, and following a path through it |
//! | `container` | [`Container`], the members of an array or an object that has been opened |
//! | `lines` | A long list of short texts, in few allocations |
//! | `diff` | The patch that turns one value into another |

mod container;
mod diff;
mod lines;
mod node;

pub(crate) use container::Container;
pub(crate) use diff::diff;
pub(crate) use node::Node;

/// About what an allocator uses for a block of this size.
pub(crate) fn block_bytes(size: usize) -> usize {
    size.next_multiple_of(16)
}
