"""A Kerberos realm on a free loopback port, from Debian's packages of MIT Kerberos."""

import shutil
import sys
from pathlib import Path

from support.daemon import Daemon
from support.process import free_port, is_listening, run_in

REALM = "WHALES.TEST"


class Kdc(Daemon):
    """Every principal's key is in `keytab`. A client needs `env`, and `sign_in` for a ticket."""

    def __init__(self, folder: Path, principals: list[str]) -> None:
        if not all(map(shutil.which, ["krb5kdc", "kadmin.local", "kinit"])):
            sys.exit("Kerberos is missing: install krb5-kdc, krb5-admin-server and krb5-user")
        home, self.address = folder.resolve(), f"127.0.0.1:{free_port()}"
        self.config, self.keytab = home / "krb5.conf", home / "keytab"
        env = dict.fromkeys(["KRB5_CONFIG", "KRB5_KDC_PROFILE"], str(self.config))
        super().__init__(folder, ["krb5kdc", "-n"], {**env, "KRB5CCNAME": str(home / "tickets")})
        self.config.write_text(f"""\
[libdefaults]
default_realm = {REALM}
dns_lookup_kdc = false
dns_canonicalize_hostname = false
udp_preference_limit = 1
[kdcdefaults]
kdc_listen = {self.address}
kdc_tcp_listen = {self.address}
[realms]
{REALM} = {{
  kdc = {self.address}
  database_name = {home}/principals
  key_stash_file = {home}/stash
}}
""")
        run_in(folder, ["kdb5_util", "create", "-s", "-P", "unused"], self.env)
        for principal in principals:
            for query in ("addprinc -randkey", f"ktadd -k {self.keytab}"):
                run_in(folder, ["kadmin.local", "-q", f"{query} {principal}"], self.env)

    def is_ready(self) -> bool:
        return is_listening(self.address)

    def sign_in(self, principal: str) -> None:
        run_in(self.folder, ["kinit", "-kt", str(self.keytab), principal], self.env)
