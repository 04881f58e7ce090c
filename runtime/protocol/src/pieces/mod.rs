//! Storing each long text of a thread once, however often inputs, snapshots and events repeat it.
//!
//! *Packing* cuts *pieces* out of JSON text and leaves references in their place. Unpacking puts
//! them back, and gives the same bytes. A piece is named by a hash of its text, so a repeat costs
//! only its reference. Text that was never packed unpacks to itself.
//!
//! | File | Job |
//! | --- | --- |
//! | `id` | The name of a piece, and a reference to it |
//! | `base64_runs` | Finding *large values*, such as photos, in a string |
//! | `pack`, `unpack` | Cutting pieces out, and putting them back |
//! | `deltas` | Events without the text that their messages already hold |
//! | `links` | The URLs that stand for large values in an event that would be too large |

mod base64_runs;
mod deltas;
mod id;
mod links;
mod pack;
mod unpack;

pub use base64_runs::without_large_values;
pub use deltas::JoinedDeltas;
pub use id::{Piece, PieceId, PieceKey};
pub use links::{Link, Linker};
pub(crate) use pack::PackedList;
pub use pack::Packer;
pub use unpack::{Pieces, has_references};
