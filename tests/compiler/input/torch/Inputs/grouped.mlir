!rows = !torch.vtensor<[?,24],f16>
!weights = !torch.vtensor<[5,19,24],f16>
!matrices = !torch.vtensor<[5,24,19],f16>
!ends = !torch.vtensor<[5],si32>
!products = !torch.vtensor<[?,19],f16>

func.func @main(%rows: !rows, %weights: !weights, %ends: !ends) -> !products {
  %one = torch.constant.int 1
  %two = torch.constant.int 2
  %matrices = torch.aten.transpose.int %weights, %one, %two
    : !weights, !torch.int, !torch.int -> !matrices
  %0 = torch.aten._grouped_mm %rows, %matrices, %ends : !rows, !matrices, !ends -> !products
  return %0 : !products
}
