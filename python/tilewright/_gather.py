"""The kernel that makes a strided GPU tensor dense, for producers that cannot be asked to."""


def source(bits: int, rank: int) -> str:
    """`(memory, offset, sizes..., strides...)`, all counted in elements of that many bits."""
    axes = range(rank)
    memory, dense = f"tensor<?xi{bits}>", f"tensor<{'?x' * rank}i{bits}>"

    def listed(name: str, kind: str = "") -> str:
        return ", ".join(f"%{name}{axis}{kind}" for axis in axes)

    steps = "".join(
        f"""
    %step{axis} = arith.muli %position{axis}, %stride{axis} : index
    %offset{axis + 1} = arith.addi %offset{axis}, %step{axis} : index"""
        for axis in axes
    )
    return f"""
func.func @gather(%memory: {memory}, %offset0: index,
                  {listed("size", ": index")}, {listed("stride", ": index")}) -> {dense} {{
  %dense = tensor.generate {listed("size")} {{
  ^body({listed("position", ": index")}):{steps}
    %element = tensor.extract %memory[%offset{rank}] : {memory}
    tensor.yield %element : i{bits}
  }} : {dense}
  return %dense : {dense}
}}"""
