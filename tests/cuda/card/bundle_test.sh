#!/usr/bin/env bash
# Unpacks the bundle of the build in $1, and rehearses every check of scripts/gpu-check from it. No library but the C and
# C++ run-time ones may come from this machine.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../../../scripts/common.sh"
REDCO_BUILD=$1 scripts/bundle --no-build
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
tar -xf "$1/redco-bundle.tar.gz"

export CUDA_VISIBLE_DEVICES=

# A new network namespace has `lo` down, as a machine without a network may.
offline=(unshare --map-root-user --net)
"${offline[@]}" true 2>/dev/null || { say "lo stays up, since no namespace can be made" && offline=(); }
PATH=$venv/bin:$PATH "${offline[@]}" redco-bundle/scripts/gpu-check
results=gpu-check-results/results.jsonl
checks=$(redco-bundle/scripts/gpu-check --help | sed -n '/^results: /,$p' | tr ';' '\n' | wc -l)
[[ $(wc -l <$results) == $((checks + 1)) ]] || fail "not all $checks checks have a result"
grep -q '^kernels:' gpu-check-results/cluster.yaml
if [[ -x $venv/bin/python ]]; then
  [[ $(grep -c '"verdict": "rehearsed"' $results) == "$checks" ]] || fail "not all $checks checks were rehearsed"
else
  say "PyTorch's side was skipped; scripts/setup --tests makes its environment"
fi

# A run that is told to end has printed and logged its results so far.
coproc running { TMPDIR=$folder exec redco-bundle/scripts/gpu-check --output cut; }
# shellcheck disable=SC2154 # coproc sets it
checking=$running_PID
while read -r line <&"${running[0]}" && [[ $line != *"llama in bf16"* ]]; do :; done
kill "$checking"
! wait "$checking" || fail "a run that was cut off exited with 0"
grep -q '"check": "training llama in bf16", "verdict": "rehearsed"' cut/results.jsonl
grep -q '^\[training llama in bf16\] step 10/10' cut/log.txt
[[ -z $(find . -maxdepth 1 -name 'redco-gpu-check-*') ]] || fail "a run that was cut off left its files"

# By hand, redco looks where Python has NVIDIA's libraries.
mkdir -p python/nvidia/cudnn/lib
PYTHONPATH=$folder/python LD_DEBUG=libs redco-bundle/bin/redco --version 2>searched
grep -q "$folder/python/nvidia/cudnn/lib" searched

# The loader names each library that it starts, in the launcher and in the ranks.
seq 1000 >numbers.txt
LD_DEBUG=libs LD_DEBUG_OUTPUT=loaded redco-bundle/bin/redco train backend=cpu devices=2 dataset=numbers.txt \
  tokenizer=bytes max_steps=1 max_length=8 cache_dir=cache \
  'model.config={model_type: gpt2, n_layer: 1, n_embd: 8, n_head: 2, vocab_size: 257}'
[[ $(grep -l "transferring control: .*/redco-bundle/libexec/redco" loaded.* | wc -l) == 3 ]]
strays=$(sed -n 's/.*calling init: //p' loaded.* | sort -u |
  grep -Ev '/redco-bundle/|/(ld-linux[^/]*|lib(c|m|dl|rt|pthread|resolv|util|stdc\+\+|gcc_s|nss_[a-z0-9_]+))\.so' || true)
[[ -z $strays ]] || { echo "these came from outside the bundle: $strays" && exit 1; }
