#!/usr/bin/env bash
# Usage: require.sh GROUP...
# Makes sure that the system has what each group (build, test, sanitize, lint, neon, slurm, data) needs. On Debian and
# Ubuntu it installs what is missing, and says so. Elsewhere it names it.
set -euo pipefail

missing=()
optional=()

has_command() { command -v "$1" > /dev/null; }
has_header() { echo "#if !__has_include(<$1>)
#error
#endif" | "${CXX:-c++}" -x c++ -E - > /dev/null 2>&1; }
has_fuzzer() { has_command clang++-22 && compgen -G "$(clang++-22 -print-resource-dir)/lib/*/libclang_rt.fuzzer*" > /dev/null; }
has_python() {
  python3 -c 'import ensurepip, os, sysconfig; assert os.path.exists(sysconfig.get_path("include") + "/Python.h")' 2> /dev/null
}

# need PACKAGE TEST...: the work cannot go on without it. like PACKAGE TEST...: there is a way around it.
need() { "${@:2}" || missing+=("$1"); }
like() { "${@:2}" || optional+=("$1"); }

for group in "$@"; do
  case $group in
    build)
      need g++ has_command "${CXX:-c++}"
      need cmake has_command cmake
      need ninja-build has_command ninja
      need zlib1g-dev has_header zlib.h
      like ccache has_command ccache
      like libhwy-dev has_header hwy/highway.h
      like libxbyak-dev has_header xbyak/xbyak.h
      like libprotozero-dev has_header protozero/pbf_reader.hpp
      like libfmt-dev has_header fmt/core.h
      like libcli11-dev has_header CLI/CLI.hpp
      like nlohmann-json3-dev has_header nlohmann/json.hpp
      like libstb-dev has_header stb/stb_image.h
      ;;
    test)
      need python3-venv has_python
      need python3-dev has_python
      need git has_command git
      need pkg-config has_command pkg-config
      like chromium has_command chromium
      like openmpi-bin has_command mpirun
      like libopenmpi-dev has_command mpicc
      like libgtest-dev has_header gtest/gtest.h
      ;;
    sanitize)
      need clang-22 has_command clang++-22
      need libclang-rt-22-dev has_fuzzer
      ;;
    lint)
      need clang-format-19 has_command clang-format-19
      need clang-tidy-22 has_command clang-tidy-22
      ;;
    neon)
      need g++-aarch64-linux-gnu has_command aarch64-linux-gnu-g++
      need qemu-user has_command qemu-aarch64
      need googletest test -d /usr/src/googletest
      ;;
    slurm)
      need slurmctld has_command slurmctld
      need slurmd has_command slurmd
      need slurm-client has_command srun
      need munge has_command munged
      ;;
    data)
      like dataset-fashion-mnist test -d /usr/share/datasets/fashion-mnist
      ;;
    *)
      echo "require.sh: there is no group '$group'" >&2
      exit 2
      ;;
  esac
done

wanted=("${missing[@]}" "${optional[@]}")
[ ${#wanted[@]} -gt 0 ] || exit 0

if has_command apt-get && { [ "$(id -u)" = 0 ] || has_command sudo; }; then
  echo "Installing with apt-get: ${wanted[*]}" >&2
  apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
  "${apt[@]}" update >&2 || true
  "${apt[@]}" install -y --no-install-recommends "${wanted[@]}" >&2 && exit 0
  # One package that this release lacks must not keep the others out.
  [ ${#missing[@]} = 0 ] || "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2 && missing=()
  for package in "${optional[@]}"; do
    "${apt[@]}" install -y --no-install-recommends "$package" >&2 || echo "Going on without $package." >&2
  done
elif [ ${#optional[@]} -gt 0 ]; then
  echo "Going on without these, and downloading what is needed of them (Debian's names): ${optional[*]}" >&2
fi

if [ ${#missing[@]} -gt 0 ]; then
  echo "Please install these first (Debian's names): ${missing[*]}" >&2
  exit 1
fi
