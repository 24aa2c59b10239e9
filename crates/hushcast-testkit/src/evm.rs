//! A local EVM node (anvil) with the RLN registry in this crate's `evm` folder.

use std::{
    env, fs,
    io::{self, BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
    sync::OnceLock,
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{START_TIMEOUT, http, require_loopback_only};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/evm");
const LIBRARY: &str = "0x0000000000000000000000000000000000001000";
const LIBRARY_SOURCE: &str = "poseidon-solidity/PoseidonT3.sol";
/// Any key will do: its account is given the funds.
const KEY: &str = "0000000000000000000000000000000000000000000000000000000000000001";
const ACCOUNT: &str = "0x7e5f4552091a69125d5dfcb7b8c2659029395bdf";

/// A running chain. Dropping it kills the process.
#[derive(Debug)]
pub struct Evm {
    child: Child,
    port: u16,
}

impl Evm {
    /// The chain's id.
    pub const CHAIN_ID: u64 = 1234;
    /// The registry's address.
    pub const REGISTRY: &str = "0x0000000000000000000000000000000000002000";

    /// Starts a chain with an empty registry. It needs `node`, and `npm ci` to have been run in its folder.
    pub fn start() -> io::Result<Self> {
        require_loopback_only()?;
        let system = if cfg!(target_os = "macos") { "darwin" } else { "linux" };
        let machine = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let mut child = Command::new(format!("{FOLDER}/node_modules/@foundry-rs/anvil-{system}-{machine}/bin/anvil"))
            .args(["--host=127.0.0.1", "--port=0", "--auto-impersonate", &format!("--chain-id={}", Self::CHAIN_ID)])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|error| io::Error::other(format!("anvil: {error}; run `npm ci` in {FOLDER}")))?;
        let mut lines =
            child.stdout.take().into_iter().flat_map(|out| BufReader::new(out).lines().map_while(Result::ok));
        let port = lines.find_map(|line| line.strip_prefix("Listening on 127.0.0.1:")?.parse().ok());
        thread::spawn(|| lines.count());
        let evm = Self { child, port: port.unwrap_or(0) };

        for (address, source, name) in
            [(LIBRARY, LIBRARY_SOURCE, "PoseidonT3"), (Self::REGISTRY, "Registry.sol", "Registry")]
        {
            let code = compiled()?["contracts"][source][name]["evm"]["deployedBytecode"]["object"].as_str();
            evm.call("anvil_setCode", json!([address, format!("0x{}", code.unwrap_or_default())]))?;
        }
        evm.call("anvil_setBalance", json!([ACCOUNT, format!("{:#x}", u128::MAX)]))?;
        evm.transact("initialize()", "")?;
        Ok(evm)
    }

    /// Its JSON-RPC endpoint.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Adds a member, given its commitment as `0x` and 64 digits.
    pub fn register(&self, commitment: &str, limit: u16) -> io::Result<()> {
        let empty_list = format!("{:064x}{:064x}", 3 * 32, 0);
        let arguments = format!("{}{limit:064x}{empty_list}", commitment.trim_start_matches("0x"));
        self.transact("register(uint256,uint32,uint256[])", &arguments)
    }

    /// Removes one.
    pub fn erase(&self, commitment: &str) -> io::Result<()> {
        self.transact("erase(uint256)", commitment.trim_start_matches("0x"))
    }

    /// Runs `during` while the node takes connections and answers nothing.
    pub fn while_away(&self, during: impl FnOnce()) -> io::Result<()> {
        let signal = |name: &str| Command::new("kill").args([name, &self.child.id().to_string()]).status();
        signal("-STOP")?;
        during();
        signal("-CONT").map(drop)
    }

    /// What has nwaku enforce this registry; and with a keystore and its password, prove.
    pub fn nwaku_flags(&self, epoch_seconds: u32, limit: u16, keystore: Option<(&Path, &str)>) -> Vec<String> {
        let relay = ["--rln-relay=true", "--rln-relay-dynamic=true"].map(String::from);
        let mut flags = [&relay[..], &self.registry_flags(limit, keystore)].concat();
        flags.push(format!("--rln-relay-epoch-sec={epoch_seconds}"));
        flags
    }

    /// Has nwaku's own tool make a credential, register it and write it to a keystore.
    pub fn nwaku_keystore(&self, file: &Path, password: &str, limit: u16) -> io::Result<()> {
        let binary = env::var_os("NWAKU").ok_or_else(|| io::Error::other("set NWAKU to the path of wakunode2"))?;
        let output = Command::new(binary)
            .arg("generateRlnKeystore")
            .args(self.registry_flags(limit, Some((file, password))))
            .args([&format!("--rln-relay-eth-private-key={KEY}"), "--execute"])
            .output()?;
        match output.status.success() && file.exists() {
            true => Ok(()),
            false => Err(io::Error::other(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()))),
        }
    }

    fn registry_flags(&self, limit: u16, keystore: Option<(&Path, &str)>) -> Vec<String> {
        let mut flags = vec![
            format!("--rln-relay-eth-client-address={}", self.url()),
            format!("--rln-relay-eth-contract-address={}", Self::REGISTRY),
            format!("--rln-relay-chain-id={}", Self::CHAIN_ID),
            format!("--rln-relay-user-message-limit={limit}"),
        ];
        if let Some((file, password)) = keystore {
            flags.push(format!("--rln-relay-cred-path={}", file.display()));
            flags.push(format!("--rln-relay-cred-password={password}"));
        }
        flags
    }

    fn transact(&self, function: &str, arguments: &str) -> io::Result<()> {
        let selector =
            compiled()?["contracts"]["Registry.sol"]["Registry"]["evm"]["methodIdentifiers"][function].as_str();
        let data = format!("0x{}{arguments}", selector.unwrap_or_default());
        let transaction = json!({ "from": ACCOUNT, "to": Self::REGISTRY, "data": data, "gas": "0x1000000" });
        let (hash, deadline) =
            (self.call("eth_sendTransaction", json!([transaction]))?, Instant::now() + START_TIMEOUT);
        loop {
            match self.call("eth_getTransactionReceipt", json!([hash]))?["status"].as_str() {
                Some("0x1") => return Ok(()),
                None if Instant::now() < deadline => thread::sleep(Duration::from_millis(10)),
                _ => return Err(io::Error::other(format!("{function} failed"))),
            }
        }
    }

    fn call(&self, method: &str, params: Value) -> io::Result<Value> {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string();
        let response = http(self.port, "POST", "/", &[("Content-Type", "application/json")], &request)?;
        let answer: Value = serde_json::from_str(&response.body)?;
        answer.get("result").cloned().ok_or_else(|| io::Error::other(format!("{method}: {answer}")))
    }
}

impl Drop for Evm {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn compiled() -> io::Result<&'static Value> {
    static OUTPUT: OnceLock<io::Result<Value>> = OnceLock::new();
    OUTPUT.get_or_init(compile).as_ref().map_err(|error| io::Error::other(format!("solc: {error}")))
}

fn compile() -> io::Result<Value> {
    let source = |file: &str| fs::read_to_string(format!("{FOLDER}/{file}")).map(|text| json!({ "content": text }));
    let input = json!({
        "language": "Solidity",
        "sources": {
            "Registry.sol": source("Registry.sol")?,
            LIBRARY_SOURCE: source(&format!("node_modules/{LIBRARY_SOURCE}"))?,
        },
        "settings": {
            "evmVersion": "cancun",
            "libraries": { LIBRARY_SOURCE: { "PoseidonT3": LIBRARY } },
            "outputSelection": { "*": { "*": ["evm.deployedBytecode.object", "evm.methodIdentifiers"] } },
        },
    });
    let script = "process.stdout.write(require('solc').compile(process.argv[1]))";
    let output = Command::new("node").args(["-e", script, &input.to_string()]).current_dir(FOLDER).output()?;
    let compiled: Value = serde_json::from_slice(&output.stdout)?;
    if compiled["contracts"].is_object() { Ok(compiled) } else { Err(io::Error::other(compiled.to_string())) }
}
