//! The Merkle tree of a group's members.

use rln::prelude::PoseidonHash;
use zerokit_utils::merkle_tree::{OptimalMerkleTree, ZerokitMerkleProof, ZerokitMerkleTree, compute_tree_root};

use crate::Field;

/// The depth for which the circuit is made.
pub const DEPTH: usize = 20;

/// The way from a leaf to the root.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Path {
    /// The leaf's position.
    pub index: u32,
    /// Its siblings, from the bottom.
    pub siblings: [Field; DEPTH],
}

impl Path {
    pub(crate) fn turns(&self) -> Vec<u8> {
        (0..DEPTH).map(|level| (self.index >> level & 1) as u8).collect()
    }

    /// The root of a tree that has `leaf` at this place.
    pub fn root(&self, leaf: Field) -> Field {
        Field(compute_tree_root::<PoseidonHash>(leaf.0, &self.siblings.map(|sibling| sibling.0), &self.turns()))
    }
}

/// A whole tree, which grows at its end.
pub struct Tree(OptimalMerkleTree<PoseidonHash>);

impl Tree {
    /// `None` if the leaves do not fit.
    pub fn new(leaves: &[Field]) -> Option<Self> {
        let mut tree = OptimalMerkleTree::default(DEPTH).ok()?;
        if !leaves.is_empty() {
            tree.set_range(0, leaves.iter().map(|leaf| leaf.0)).ok()?;
        }
        Some(Self(tree))
    }

    /// Adds a leaf and returns the new root, unless the tree is full.
    pub fn push(&mut self, leaf: Field) -> Option<Field> {
        self.0.update_next(leaf.0).ok().map(|()| Field(self.0.root()))
    }

    /// The path of the leaf at `index`.
    pub fn path(&self, index: u32) -> Option<Path> {
        let siblings: [_; DEPTH] = self.0.proof(index as usize).ok()?.get_path_elements().try_into().ok()?;
        Some(Path { index, siblings: siblings.map(Field) })
    }
}
