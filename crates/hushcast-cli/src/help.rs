//! What `--help` and the man pages say below each command's options.
//!
//! The parser wraps lines to the terminal's width, so an example stays within 80 columns.

pub const HUSHCAST: &str = r#"On a machine that the others can reach:
  hushcast up &
  hushcast new ops
  hushcast invite ops --as web1
  hushcast listen ops

On any other:
  hushcast join hush1...
  hushcast send ops "disk full" --severity critical

Exit status: 0 done; 2 wrong usage; 65 message refused; 75 not finished in time (a message is safe in the outbox); 1 anything else."#;

pub const UP: &str = r#"Each option can also stand in hushcast.toml in the home, as in
  peer = ["/dns4/hub.example/tcp/60000/p2p/16Uiu2..."]
  retention = "time:30d"

Examples:
  hushcast up
  hushcast up --announce /dns4/hub.example/tcp/60000 --retention time:30d
  hushcast up --peer /dns4/hub.example/tcp/60000/p2p/16Uiu2...
  hushcast up --bind /ip4/127.0.0.1/tcp/0 --http localhost:0 --json"#;

pub const NEW: &str = "Examples:
  hushcast new ops
  hushcast new ops/critical
  hushcast new direct --kind pair --as laptop
  hushcast new news --kind feed
  hushcast new myapp --kind topic --topic /myapp/1/alerts/critical";

pub const SET: &str = "Examples:
  hushcast set ops --expect-every 5m
  hushcast set ops --expect-every 25h --member backup --expect messages
  hushcast set ops --buckets 4";

pub const INVITE: &str = "Whoever has the code can join, so pass it on as you would a password.

Examples:
  hushcast invite ops --as web1
  hushcast invite ops --uses 40 --expires 1h > invite.txt";

pub const INVITES: &str = "Examples:
  hushcast invites
  hushcast invites revoke 5d1c0a9e47b2f683";

pub const JOIN: &str = r#"Examples:
  hushcast join hush1...
  hushcast join - --as "$(hostname -s)" < invite.txt"#;

pub const SEND: &str = r#"Examples:
  hushcast send ops "disk full" --severity critical
  hushcast send ops "backup failed" --id backup --id-ttl 12h
  hushcast send ops --title "nightly report" < report.txt
  journalctl -f -p err | hushcast send ops --lines"#;

pub const LISTEN: &str = r#"Into a file or a pipe go only the messages, a line each; gaps and other trouble go to standard error.

Examples:
  hushcast listen ops
  hushcast listen ops --once --json
  hushcast listen ops --consumer pager --min-severity critical \
    --exec 'mail -s "$HUSHCAST_FROM" oncall'"#;

pub const ALERTS: &str =
    "Alerts come from Alertmanager's and Grafana's webhooks. One that is not repeated for 7 days is dropped.

Examples:
  hushcast alerts ops
  hushcast alerts ops --json";

pub const TOKEN: &str = "Examples:
  hushcast token new --channel ops --write --label alertmanager
  hushcast token new --read --label phone --expires 90d
  hushcast token list
  hushcast token revoke 3fa81c09d27e";

pub const CHANNELS: &str = "Examples:
  hushcast channels
  hushcast channels --json";

pub const MEMBERS: &str = "Compare a member's fingerprint with what `status` prints in that member's home.

Examples:
  hushcast members ops";

pub const REMOVE: &str = "Only the group's owner can. It also closes the invite that the member came by.

Examples:
  hushcast remove ops web1";

pub const VOUCH: &str = "Those who follow NAME with --depth 1 or more then read the other feed through it.

Examples:
  hushcast vouch news hush1...
  hushcast vouch news hush1... --withdraw
  hushcast vouch news";

pub const STATUS: &str = "Examples:
  hushcast status
  hushcast status ops --json";

pub const FLUSH: &str = "It also answers joins, acknowledges and repairs, so on a home without `up` it suits a timer.

Examples:
  hushcast flush
  hushcast flush --timeout 1m";

pub const PEERS: &str = "Examples:
  hushcast peers
  hushcast peers add /dns4/hub.example/tcp/60000/p2p/16Uiu2...
  hushcast peers remove 16Uiu2...";

pub const PRIVACY: &str = "Examples:
  hushcast privacy ops
  hushcast privacy --conversations 5000 --plot tradeoff.svg";

pub const DOCTOR: &str = "It publishes a few messages of random bytes, to see whether each store keeps them.

Examples:
  hushcast doctor
  hushcast doctor --need-history 3d";

pub const RLN: &str = "Examples:
  hushcast rln new --limit 100 >> members.txt
  hushcast up --rln-members members.txt --rln-epoch 10m
  hushcast rln import rlnKeystore.json
  hushcast rln status";

pub const BACKUP: &str = "The file holds the home's keys and its inbox, unencrypted. Only its owner can read it.

Examples:
  hushcast backup backup.db";

pub const RESTORE: &str = "Stop the original first. Readers get one `fork` event, and no message twice.
Open invites are closed, and so are tokens that may have been revoked since the backup.

Examples:
  hushcast restore backup.db --home restored
  hushcast restore backup.db --force";

pub const DEMO: &str = r#"Examples:
  hushcast demo
  hushcast demo "first line" "second line"
  seq 1000 | hushcast demo"#;

pub const COMPLETIONS: &str = r#"Examples:
  eval "$(hushcast completions bash)"
  hushcast completions zsh > ~/.zfunc/_hushcast
  hushcast completions fish > ~/.config/fish/completions/hushcast.fish"#;

pub const MAN: &str = "Examples:
  hushcast man ~/.local/share/man/man1
  hushcast man > hushcast.1";
