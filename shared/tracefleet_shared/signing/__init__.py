"""OpenSSH signatures of seals and batches. Only `sshsig` loads the cryptography library."""
