// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.24;

import {PoseidonT3} from "poseidon-solidity/PoseidonT3.sol";

/// For tests: the view functions of Waku's RLN registry, with no fees, owners or expiry.
contract Registry {
    uint256 private constant DEPTH = 20;

    struct Member {
        uint32 limit;
        uint32 index;
    }

    uint32 public nextFreeIndex;
    mapping(uint256 commitment => Member) private members;
    /// Zero stands for an empty subtree, whose hash is in `empty`.
    mapping(uint256 level => mapping(uint256 position => uint256)) private nodes;
    uint256[DEPTH + 1] private empty;
    uint256[5] private recent;

    event MembershipRegistered(uint256 idCommitment, uint256 membershipRateLimit, uint32 index);

    function initialize() external {
        for (uint256 level = 0; level < DEPTH; level++) {
            empty[level + 1] = PoseidonT3.hash([empty[level], empty[level]]);
        }
    }

    function register(uint256 commitment, uint32 limit, uint256[] calldata) external {
        members[commitment] = Member(limit, nextFreeIndex);
        setLeaf(nextFreeIndex, PoseidonT3.hash([commitment, limit]));
        emit MembershipRegistered(commitment, limit, nextFreeIndex++);
    }

    function erase(uint256 commitment) external {
        setLeaf(members[commitment].index, 0);
        delete members[commitment];
    }

    function root() public view returns (uint256) {
        return node(DEPTH, 0);
    }

    /// Newest first.
    function getRecentRoots() external view returns (uint256[5] memory) {
        return recent;
    }

    function getMerkleProof(uint40 index) external view returns (uint256[DEPTH] memory siblings) {
        for (uint256 level = 0; level < DEPTH; level++) {
            siblings[level] = node(level, (index >> level) ^ 1);
        }
    }

    function getMembershipInfo(uint256 commitment) external view returns (uint32, uint32, uint256) {
        Member memory member = members[commitment];
        return (member.limit, member.index, member.limit == 0 ? 0 : node(0, member.index));
    }

    function isInMembershipSet(uint256 commitment) external view returns (bool) {
        return members[commitment].limit != 0;
    }

    function maxMembershipRateLimit() external pure returns (uint32) {
        return type(uint16).max;
    }

    function node(uint256 level, uint256 position) private view returns (uint256) {
        uint256 stored = nodes[level][position];
        return stored == 0 ? empty[level] : stored;
    }

    function setLeaf(uint256 position, uint256 leaf) private {
        nodes[0][position] = leaf;
        for (uint256 level = 0; level < DEPTH; level++) {
            position >>= 1;
            nodes[level + 1][position] = PoseidonT3.hash([node(level, 2 * position), node(level, 2 * position + 1)]);
        }
        recent = [root(), recent[0], recent[1], recent[2], recent[3]];
    }
}
